//! Renders and checks resources with no connection and no secret, for `render`, `validate` and `plan --offline`.
//!
//! `rights` is the exception: it renders offline, and then asks the target what the connection may do.

mod plan;
mod rendering;
mod rights;
mod schemas;
mod views;
mod wants;

pub use plan::plan_offline;
pub use rights::check_rights;
pub use schemas::check_objects;
pub use views::render;
