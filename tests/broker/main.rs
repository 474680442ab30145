//! Drives the real binary, with librdkafka and over raw sockets. One test binary, so it links once.

mod bad_requests;
mod configuration;
mod damage;
mod deletion;
mod directories;
mod fetching;
mod fuzz;
mod harness;
mod limits;
mod ordering;
mod producing;
mod refused_starts;
mod restarts;
mod segments;
