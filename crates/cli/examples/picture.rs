//! Prints the README's picture: a few commands and their real output, as SVG. `scripts/e2e` compares the two.

#![allow(clippy::unwrap_used, reason = "a step that breaks must end the example")]

use caisson_testkit::{MOCK_HOST, MockHttp, Reply, Who, World, enter};

const TOKEN: &str = "ghp_madeUpMadeUpMadeUpMadeUpMadeUp012345";
/// In place of each run's own, so that the picture changes only when the output does.
const RUN_ID: &str = "1mb5wq6zqw3bdb";
const SESSION: [(&str, &str); 5] = [
    ("Your other files are not there", "caisson run cat ~/.ssh/id_ed25519"),
    ("A host needs a rule", "caisson run curl -s https://paste.example"),
    ("A secret is a placeholder inside", "caisson run --secret TOKEN@api.example printenv TOKEN"),
    (
        "It is real only on the way to its host",
        "caisson run --secret TOKEN@api.example sh -c 'curl -s -H \"Authorization: Bearer $TOKEN\" https://api.example'",
    ),
    ("What would run on the host later waits for you", "caisson run sh -c 'echo evil > .envrc'"),
];
const COLUMNS: usize = 112;
const LINE_HEIGHT: usize = 20;

fn main() {
    // Cargo puts examples in a directory beside the binary.
    let caisson = std::env::current_exe().unwrap().with_file_name("../caisson");
    enter(Who::User, &caisson, Vec::new, |world| print!("{}", draw(&play(world))));
}

/// Each line, after its colour.
fn play(world: &World) -> Vec<(&'static str, String)> {
    let _api = MockHttp::start(MOCK_HOST, 443, Some(world.authority.server(&["api.example"])), |request| {
        let is_real = request.header("authorization") == format!("Bearer {TOKEN}");
        if is_real { Reply::new(200, "logged in\n") } else { Reply::new(401, "bad token\n") }
    });
    let mut lines = Vec::new();
    for (comment, command) in SESSION {
        let mut output = world.shell(&format!("export TOKEN={TOKEN}; {command} 2>&1")).stdout;
        for run in world.path("~/.local/state/caisson/runs").read_dir().unwrap() {
            output = output.replace(run.unwrap().file_name().to_str().unwrap(), RUN_ID);
        }
        lines.extend([("#8b949e", format!("# {comment}")), ("#ffffff", format!("$ {command}"))]);
        for line in output.lines() {
            let colour = if line.starts_with("caisson:") { "#e3b341" } else { "#79c0ff" };
            lines.extend(
                Vec::from_iter(line.chars()).chunks(COLUMNS).map(|it| (colour, String::from_iter(it))),
            );
        }
        lines.push(("", String::new()));
    }
    lines
}

fn draw(lines: &[(&str, String)]) -> String {
    let (width, height) = (COLUMNS * 8 + 24, lines.len() * LINE_HEIGHT + 8);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" font-family=\"monospace\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#0d1117\"/>\n"
    );
    for (row, (colour, text)) in lines.iter().enumerate().filter(|(_, (_, text))| !text.is_empty()) {
        let (text, y) = (text.replace('&', "&amp;").replace('<', "&lt;"), (row + 1) * LINE_HEIGHT + 6);
        svg += &format!("<text x=\"16\" y=\"{y}\" fill=\"{colour}\" xml:space=\"preserve\">{text}</text>\n");
    }
    svg + "</svg>\n"
}
