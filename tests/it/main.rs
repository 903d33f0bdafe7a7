//! Tests of the built binary. Those in `rig` need real services, which `tests/run` starts.

mod approvals;
mod clouds;
mod commands;
mod daemon;
mod editing;
mod files;
mod forges;
mod histories;
mod incidents;
mod layers;
mod limits;
mod load;
mod manual;
mod mock_server;
mod objects;
mod promotion;
mod rig;
mod safety;
mod sandbox;
mod serving;
mod signers;
mod snapshots;
mod targets;
mod tasks;
mod variables;
mod versions;
