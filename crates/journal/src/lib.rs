//! What happens in a run, and the store that keeps it.

mod event;
mod id;
mod store;

pub use event::{Ending, Event};
pub use id::RunId;
pub use store::{Error, Record, Recorder, Store};
