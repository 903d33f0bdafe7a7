//! Where the simulation stands in for the machine. Outside the tests these are the clock itself, and nothing.

#[cfg(not(test))]
pub use chrono::Utc;
#[cfg(test)]
pub use simulated::{MACHINE, Machine, Utc};

/// Comes before every write to the state folder.
pub fn before_write() -> std::io::Result<()> {
    #[cfg(test)]
    MACHINE.get().map_or(Ok(()), Machine::before_write)?;
    Ok(())
}

#[cfg(test)]
mod simulated {
    use std::cell::Cell;

    use crate::base::Timestamp;

    pub trait Machine {
        fn now(&self) -> Timestamp;
        fn before_write(&self) -> std::io::Result<()>;
        fn random_id(&self) -> String;
    }

    thread_local! {
        /// A simulation has one thread, so other tests go on beside it.
        pub static MACHINE: Cell<Option<&'static dyn Machine>> = const { Cell::new(None) };
    }

    pub struct Utc;

    impl Utc {
        pub fn now() -> Timestamp {
            MACHINE.get().map_or_else(chrono::Utc::now, Machine::now)
        }
    }
}
