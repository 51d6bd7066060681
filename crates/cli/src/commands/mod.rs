//! A file for each command.

pub(crate) mod apply;
pub(crate) mod clean;
pub(crate) mod diff;
pub(crate) mod discard;
pub(crate) mod doctor;
pub(crate) mod policy;
pub(crate) mod run;
pub(crate) mod trust;
pub(crate) mod undo;
