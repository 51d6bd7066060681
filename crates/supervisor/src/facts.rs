//! What a run was planned from, and its network's rules as they stand.

use std::sync::{Mutex, OnceLock};

use caisson_journal::RunId;
use caisson_policy::{Network, Policy};

use crate::Workspace;
use crate::backends::Choice;
use crate::host_command::Outside;
use crate::limits::Limiting;
use crate::places::Places;
use crate::view::View;

#[derive(Debug)]
pub(crate) struct Facts {
    pub id: RunId,
    pub name: Option<String>,
    pub workspace: Workspace,
    pub policy: Policy,
    pub view: View,
    pub choice: Choice,
    pub limiting: Limiting,
    /// For a run without namespaces that has started.
    pub places: Option<Places>,
    pub network: Mutex<Network>,
    /// The first untrusted thing that it has read.
    pub untrusted: OnceLock<String>,
    pub has_authority: bool,
    pub is_standalone: bool,
    /// A variable that names a proxy, and cannot be used. It mattered to no host at the start.
    pub unusable_proxy: Option<&'static str>,
    /// The policy as it was read, for a run that may have MCP servers started.
    pub for_servers: Option<crate::layers::Loaded>,
    /// For the results of MCP servers.
    pub needles: Option<caisson_secrets::Needles>,
    pub words: Vec<std::ffi::OsString>,
}

impl Facts {
    pub(crate) fn outside(&self) -> Outside<'_> {
        Outside { workspace: &self.workspace, writable: &self.view.writable }
    }
}
