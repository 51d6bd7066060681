//! Outside programs, which `scripts/install-tools` fetches.

use std::path::PathBuf;

use crate::Loan;

/// Lends `path`, which is below the directory of installed tools, at `target`.
pub fn installed(path: &str, target: &str) -> Loan {
    let tools = std::env::var_os("CAISSON_TOOLS")
        .expect("this needs outside programs: start it through its script in scripts/");
    Loan::new(PathBuf::from(tools).join(path), target)
}

/// Claude Code, where `npm install --global` puts it for a user whose prefix is `~/.local`.
pub fn claude_code() -> Vec<Loan> {
    vec![
        installed("claude/lib", "/home/tester/.local/lib"),
        installed("claude/bin", "/home/tester/.local/bin"),
    ]
}
