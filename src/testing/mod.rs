//! Contains the code that only tests use: the simulation, the property tests, and the spec reference's generator.

mod fuzz;
mod reference;
mod simulation;
