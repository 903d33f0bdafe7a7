//! Follows the Git repository: fetches commits, loads the specs in them, and edits spec files.

mod background_fetches;
mod causes;
mod external;
pub mod intake;
mod poll;
pub mod revise;
mod tracker;

pub use background_fetches::BackgroundFetches;
pub use causes::Causes;
pub use external::{ExternalRepositories, FetchPolicy};
pub use poll::poll;
pub use tracker::{Base, Specs, TokenSource, Tracker};
