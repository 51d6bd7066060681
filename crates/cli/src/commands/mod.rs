//! A file for each command.

pub(crate) mod doctor;
pub(crate) mod policy;
pub(crate) mod run;
pub(crate) mod trust;
