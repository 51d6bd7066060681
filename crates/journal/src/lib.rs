//! What happens in a run, the hash chain over it, and the store that keeps it.

mod chain;
mod error;
mod event;
mod id;
mod parts;
mod reader;
mod recorder;
mod store;
mod stream;
mod tally;
mod text;

pub use chain::Integrity;
pub use error::Error;
pub use event::Event;
pub use id::RunId;
pub use parts::{Choice, Ending, Outcome, PolicyRule, Process, Question, Request, Topic, Walls};
pub use reader::{Reader, Record};
pub use recorder::Recorder;
pub use store::Store;
pub use stream::{Heard, Piece, Printed, StreamKey, StreamReader, StreamWriter};
pub use tally::Tally;
pub use text::{escape, harmless_json, is_deceptive, wrap};

/// Version 1 has no chain.
const VERSION: u32 = 2;

// Under `scripts/fuzz`, every test program needs libFuzzer's runtime.
#[cfg(all(test, fuzzing_libfuzzer))]
use caisson_testkit as _;
