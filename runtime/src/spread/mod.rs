//! Runs one program on several devices that exchange data.
//!
//! A plan with collectives is cut into [`stages`], and each device [`walk`]s them as a chain of
//! submissions. A device that must wait for a peer ends its submission and makes the next wait on a
//! semaphore, so it holds no thread, and any number of devices can share one. Sends and receives
//! find each other at the run's [`meeting`].

mod meeting;
mod part;
mod remote;
mod stages;
mod walk;

pub use meeting::{Meeting, Seat};
pub use remote::Roster;
pub(crate) use stages::Stages;
pub(crate) use walk::Walk;
