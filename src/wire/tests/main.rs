//! Tests of the public interface, with kafka-protocol's own encoders and decoders as the oracle.

mod batches;
mod fetch;
mod produce;
mod requests;
mod support;
mod verdicts;
