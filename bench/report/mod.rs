//! Results for people and for other tools.

mod chart;
mod facts;
pub mod hdr;
pub mod html;
mod plots;
pub mod text;
