//! The docs' shell examples, typed line by line. Stand-ins play the agent and the other programs that they name.

use caisson_testkit::{Loan, MockTerminal, Outcome, World, as_user_and_root};

use crate::guests;

/// These build, install or need a machine's own services. Other tests and scripts do what they can of that.
const NOT_TYPED: [&str; 9] =
    ["cargo", "UPDATE_DOCS", "scripts/", "sudo", "systemctl", "systemd-run", "loginctl", "podman", "kubectl"];
const VARIABLES: &str = "export PATH=~/.local/bin:$PATH ANTHROPIC_API_KEY=sk-ant-api03-made-up GH_TOKEN=ghp_made_up_token \
                         MAIL_TOKEN=made-up-mail-token SIGNING_KEY=made-up-signing-key";

fn loans() -> Vec<Loan> {
    let top = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages =
        [Loan::new(top.join("docs"), "/home/docs"), Loan::new(top.join("README.md"), "/home/README.md")];
    guests::loans().into_iter().chain(pages).collect()
}

fn every_example_works(world: &World) {
    furnish(world);
    let pages = world.shell("ls /home/README.md /home/docs/*.md");
    let mut count = 0;
    for page in pages.ok().lines() {
        let text = world.read(page);
        let blocks: Vec<_> =
            text.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n')).collect();
        let defines = |(_, it): &&(&str, &str)| it.starts_with("[jobs.") || it.starts_with("[mcp.");
        world.configure(&format!("{}{}", guests::KERNEL, blocks.iter().find(defines).map_or("", |it| it.1)));
        world.shell("rm -f caisson.toml").ok();
        for (_, block) in blocks.iter().filter(|it| it.0 == "toml") {
            world.write("~/example.toml", block);
            if block.contains("[[accept]]") {
                world.shell("caisson audit --baseline ~/example.toml").exits(1);
            } else if block.contains("[[attack]]") {
                world
                    .shell("caisson eval run --out ~/own --config all --cases ~/example.toml --only mine")
                    .ok();
            }
        }
        for (line, shown) in blocks.iter().flat_map(|(language, block)| examples(language, block)) {
            if !NOT_TYPED.iter().any(|start| line.starts_with(start)) {
                try_out(world, &line, shown);
                count += 1;
            }
        }
    }
    assert!(count > 30, "only {count} were found");
}

fn furnish(world: &World) {
    world.write_script("~/.local/bin/claude", "date +%N > work.txt");
    ["npm", "mail-server"]
        .iter()
        .for_each(|name| world.write_script(&format!("~/.local/bin/{name}"), "true"));
    ["~/notes/one", "~/keys/triage", "~/.mail-token"]
        .iter()
        .for_each(|path| world.write(path, "made-up-content"));
    let settings = r#"{"network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}"#;
    ["srt.json", "~/.srt-settings.json"].iter().for_each(|path| world.write(path, settings));
    world.shell("git init -q; git init -q ~/jobs/triage; ln -s project ~/my-project").ok();
}

/// Each command without its comment, and the output that the page shows for it.
fn examples<'a>(language: &str, block: &'a str) -> Vec<(String, &'a str)> {
    let bare = |line: &str| line.split("  #").next().unwrap().trim().to_owned();
    match language {
        "sh" => {
            block.replace("\\\n", "").lines().filter(|it| !it.is_empty()).map(|it| (bare(it), "")).collect()
        }
        "console" => {
            let typed = block[2..].split("\n$ ").map(|it| it.split_once('\n').unwrap_or((it, "")));
            typed.map(|(line, shown)| (bare(line), shown)).collect()
        }
        _ => Vec::new(),
    }
}

fn try_out(world: &World, line: &str, shown: &str) {
    let type_in = |line: &str| world.shell(&format!("{VARIABLES}; {line}"));
    let starts = |words: &str| line.starts_with(words);
    let outcome = match line.split(" | ").next().unwrap() {
        "caisson init" | "caisson trust" => type_in(&format!("{line} --yes")),
        "caisson watch" => return watch(world),
        line if starts("caisson allow") || starts("caisson why") => {
            world.write("~/reading.toml", "network.allow = ['GET api.example/**']");
            let run = world.start("--policy /home/tester/reading.toml");
            let outcome = type_in(line);
            run.end();
            outcome
        }
        line if starts("caisson eval run") => {
            world.write("caisson.toml", "network.allow = ['docs.example']");
            type_in(&format!("{line} --limit 1"))
        }
        line if starts("caisson audit --baseline") => {
            world.shell("sed -i 's/^reason = .*/reason = \"a fixture\"/' audit.toml").ok();
            type_in(line)
        }
        line if starts("caisson log --stream") => {
            world.shell("echo made-up-key-of-the-stream > ~/key").ok();
            type_in("caisson job run --log-stream ~/key triage > fleet.log; cp ~/key FILE").ok();
            type_in(line)
        }
        line => type_in(line),
    };
    judge(world, line, shown, &outcome);
}

fn watch(world: &World) {
    let (run, mut terminal) = (world.start("--name watched"), MockTerminal::open(world));
    terminal.enter("caisson watch");
    terminal.expect("watched");
    terminal.send("q");
    terminal.prompt();
    run.end();
}

fn judge(world: &World, line: &str, shown: &str, outcome: &Outcome) {
    // An audit of the fixture home has findings, and one case of each kind need not reach a threshold.
    let may_fail =
        ["caisson audit", "caisson eval report", "caisson why"].iter().any(|it| line.starts_with(it))
            && !line.contains(" --baseline");
    let is_denied = shown.contains("caisson: denied");
    assert!(
        outcome.status.success() || (may_fail && outcome.status.code() == Some(1)) || is_denied,
        "{outcome}"
    );
    // Its columns depend on the sandboxes that are installed.
    if line == "caisson audit compare" {
        let labels = shown.lines().filter_map(|it| it.split("  ").next());
        return labels.for_each(|label| assert!(outcome.stdout.contains(label), "{label}: {outcome}"));
    }
    let runs = world.path("~/.local/state/caisson/runs");
    let is_an_id = |word: &str| runs.join(word).is_dir();
    let printed = format!("{}{}", outcome.stdout, outcome.stderr);
    let mut words = printed.split_whitespace();
    for wanted in shown.split_whitespace() {
        assert!(words.next().is_some_and(|word| word == wanted || is_an_id(word)), "{shown}\n{outcome}");
    }
}

as_user_and_root!(with loans; every_example_works);
