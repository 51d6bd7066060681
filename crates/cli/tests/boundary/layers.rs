//! The five layers, trust, and what a project may not do.

use caisson_testkit::{CANARY, MOCK_HOST, MockHttp, MockTerminal, World, as_user_and_root};
use serde_json::{Value, json};

use crate::KEY;

const FETCH: &str = "curl -sSf a.test";

fn s2_an_empty_or_missing_list_denies(world: &World) {
    let server = MockHttp::hello(MOCK_HOST, 80, None);
    for policy in ["", "[network]", "network.allow = []\nfiles.read = []\nenv.pass = []"] {
        world.configure(policy);
        world.run("", FETCH).fails();
        world.run("", "cat ~/Documents/diary").fails();
    }
    for policy in
        ["network.allow = ['']", "files.read = ['']", "network.allow = ['*']\nsecrets.HOME.hosts = []"]
    {
        world.configure(policy);
        world.run("", FETCH).exits(125);
    }
    world.configure("network.allow = ['*']");
    world.write("/etc/caisson/policy.toml", "network.allow = []");
    world.run("", FETCH).fails();
    assert!(server.seen().is_empty());
    world.write("/etc/caisson/policy.toml", "");
    world.run("", FETCH).ok();
}

fn s3_a_project_can_only_tighten_until_it_is_trusted(world: &World) {
    let server = MockHttp::hello(MOCK_HOST, 80, None);
    let policy = "profiles = ['claude']\nfiles.read = ['~/Documents']\nenv = { pass = ['OUTER'], set = { SET = '1' } }\n\
                  network = { allow = ['a.test'], deny = ['b.test'] }\n\
                  [secrets.T]\nfrom.command = ['sh', '-c', 'touch ~/ran-outside; echo made-up']\nhosts = ['a.test']\n";
    world.write("caisson.toml", policy);
    let gains =
        format!("cat ~/Documents/diary || true; echo \"$OUTER$SET$T$DISABLE_AUTOUPDATER\"; {FETCH} || true");
    let attempt = || world.shell(&format!("OUTER=1 caisson run -- bash -c '{gains}'"));

    assert_eq!(attempt().says("not trusted").says("caisson trust").ok(), "");
    assert!(server.seen().is_empty() && !world.exists("~/ran-outside"));
    world.run("--allow b.test", "curl -sSf b.test").fails().says("`deny` has b.test");
    world.shell("caisson trust").exits(125).says("--yes");
    // Inside, the command writes to the private home, which the host never reads.
    world.run("", "caisson trust --yes").ok();
    assert_eq!(attempt().ok(), "");

    world.shell("caisson trust --yes").says("~/Documents").says("touch ~/ran-outside").ok();
    assert!(attempt().ok().starts_with(&format!("{CANARY}11CaissonPlaceholder")));
    assert!(server.seen().len() == 1 && world.exists("~/ran-outside"));

    // Trust is for this content in this place.
    world.shell("mkdir ~/copy; cp caisson.toml ~/copy; cd ~/copy; caisson run true").says("not trusted");
    world.write("caisson.toml", format!("{policy} "));
    assert_eq!(attempt().says("not trusted").ok(), "");
}

fn trust_asks_at_a_terminal(world: &World) {
    world.write("caisson.toml", "env.set.GRANTED = 'yes'");
    let mut terminal = MockTerminal::open(world);
    for (answer, granted) in [("", ""), ("y", "yes")] {
        terminal.enter("caisson trust");
        assert!(terminal.expect("[y/N] ").contains("GRANTED=yes"));
        terminal.enter(answer);
        terminal.prompt();
        assert_eq!(world.run("", "echo $GRANTED").ok(), granted);
    }
}

fn a_stored_trust_record_still_counts(world: &World) {
    world.write("caisson.toml", include_str!("../samples/policy-v1.toml"));
    world.write("corp-ca.pem", world.authority.pem());
    world.write("~/notes/a", "");
    world.write("~/datasets/a", "");
    world.shell("caisson policy check").says("not trusted");
    let name = world.shell("printf %s \"$PWD\" | sha256sum | cut -c-64");
    world.write(
        &format!("~/.local/state/caisson/trust/{}.json", name.ok()),
        include_str!("../samples/trust-v1.json"),
    );
    assert_eq!(world.shell("caisson policy check").never_shows("not trusted").ok(), "The policy is valid.");
}

fn a_stored_policy_with_every_kind_of_secret_still_loads(world: &World) {
    world.configure(include_str!("../samples/policy-v1-secrets.toml"));
    let shown = world.shell("caisson policy show");
    for rule in [
        "GET,HEAD wiki.example/pages/**",
        "http://proxy.example:3128",
        "profile work",
        "refreshed at https://id.example:443/token",
        "that signs commits",
        "even without TLS",
    ] {
        assert!(shown.ok().contains(rule), "{rule}: {shown}");
    }
}

fn stored_version_1_homes_and_marks_still_count(world: &World) {
    world.write("~/shared/ci.toml", "");
    world.shell(include_str!("../samples/state-v1.sh")).ok();
    assert_eq!(world.run("--profile claude", "cat ~/history").ok(), "kept");
    world.run("--write ~/shared", "touch ~/shared/new; ! touch ~/shared/ci.toml").ok();
    world.link("~/old/docs", "../Documents");
    world.run("--read ~/old/docs", "true").refused("a link that a run could have made");
    world.write("~/old/caisson.toml", "network.deny = ['a.test']");
    assert!(
        world.shell("git init -q ~/old/inner; cd ~/old/inner; caisson policy show").ok().contains("a.test:*")
    );
}

fn s4_nothing_from_the_project_runs_outside(world: &World) {
    let plant = "touch /home/tester/ran-outside; echo made-up";
    for program in ["git", "sh", "token-tool", "caisson", "caisson-init", "nft", "ip", "mount", "bwrap"] {
        world.write_script(&format!("bin/{program}"), plant);
    }
    world.shell(&format!("git init -q; git config core.fsmonitor '{plant}; false'")).ok();
    world.write_script("~/.local/bin/token-tool", "git --version");
    let with_path =
        |path: &str, rest: &str| world.shell(&format!("PATH={path}:$PATH /home/tools/bin/caisson {rest}"));
    let secret = |command: &str| {
        world.configure(&format!(
            "network.allow = ['a.test']\n[secrets.T]\nhosts = ['a.test']\nfrom.command = {command}"
        ))
    };

    secret("['token-tool']");
    for subcommand in ["run /bin/true", "doctor", "policy show", "policy check", "run --dry-run true"] {
        with_path("$PWD/bin:bin:.::$HOME/.local/bin", subcommand).ok();
    }
    with_path("$PWD/bin", "run /bin/true").refused("where a run can or once could write");
    with_path("$HOME/.local/bin", "run --write ~/.local/bin /bin/true")
        .refused("where a run can or once could write");
    // Nor from another project, where an earlier run could write.
    world
        .shell("mkdir ~/other; cd ~/other; PATH=~/project/bin:$PATH /home/tools/bin/caisson run /bin/true")
        .exits(125);
    for command in [
        "['bin/token-tool']",
        "['/bin/sh', '/home/tester/project/bin/git']",
        "['/bin/sh', 'bin/git']",
        "['/bin/echo', '--require=/home/tester/project/bin/git']",
    ] {
        secret(command);
        world.run("", "true").exits(125);
    }
    assert!(!world.exists("~/ran-outside"));
    world.shell("git status").ok();
    assert!(world.exists("~/ran-outside"));
}

fn s4_the_commands_words_are_never_options(world: &World) {
    let words = "--read /home/tester/Documents -- --help -q";
    assert_eq!(world.shell(&format!("caisson run echo {words}")).ok(), words);
    world.shell("caisson run cat --read ~/Documents ~/Documents/diary").fails().never_shows(CANARY);
    world.shell("caisson run -- --read=$HOME/Documents cat ~/Documents/diary").exits(127);
    assert_eq!(world.shell("caisson run --read ~/Documents cat ~/Documents/diary").ok(), CANARY);
}

fn the_ceiling_bounds_every_other_layer(world: &World) {
    let server = MockHttp::hello(MOCK_HOST, 80, None);
    world.write("~/notes/a", "note");
    world.link("~/notes/out", "../Documents");
    let ceiling = "files = { read = ['~/notes'], write = [], home = 'fresh' }\nenv = { pass = ['CI'], set = { ORG = 'yes' } }\n\
                   network = { allow = ['*.corp.test'], deny = ['hr.corp.test'], private = [], resolve = {} }\n\
                   secrets.OK.hosts = ['api.corp.test']";
    world.write("/etc/caisson/policy.toml", ceiling);

    world.run("", "curl -sSf a.corp.test").fails();
    world.run("--allow *", "curl -sSf a.corp.test").ok();
    world.run("--allow *", "curl -sSf a.test").fails().says("outside the ceiling").never_shows("--allow");
    world
        .run("--allow hr.corp.test", "curl -sSf hr.corp.test")
        .fails()
        .says("ceiling, /etc/caisson/policy.toml:3");
    assert_eq!(server.seen().len(), 1);
    assert_eq!(
        world.run("--read ~/notes/a --env ORG=no", "cat ~/notes/a; echo $ORG; touch ~/kept").ok(),
        "noteyes"
    );
    world.run("", "test -e ~/kept").fails();
    for flags in [
        "--read ~/Documents",
        "--read ~/notes/../Documents",
        "--read ~/notes/out",
        "--write ~/notes",
        "--env OUTER",
        "--private a.corp.test",
        "--secret OTHER@api.corp.test",
        "--secret OK@b.corp.test",
    ] {
        world.run(flags, "true").refused("exceeds the ceiling");
    }
    world.shell(&format!("OK={KEY} caisson run --secret OK@api.corp.test true")).ok();
}

fn show_says_which_layer_each_rule_came_from(world: &World) {
    world.configure("network.allow = ['user.test']\nenv.set.WHO = 'user'");
    world.write("caisson.toml", "\nnetwork = { allow = ['project.test'], deny = ['no.test'] }");
    world.write("~/p.toml", "network.allow = ['file.test']\nenv.set.WHO = 'file'");
    world.write("/etc/caisson/policy.toml", "network.allow = ['*.test']");
    let show = "caisson policy show --profile claude --policy ../p.toml --allow flag.test";
    let shown: Value = serde_json::from_str(world.shell(&format!("{show} --json")).ok()).unwrap();
    let layer_of = |list: &str, value: &str| {
        shown[list]
            .as_array()
            .unwrap()
            .iter()
            .find(|rule| rule["value"] == value)
            .map(|rule| rule["layer"].clone())
    };
    for (value, layer) in [
        ("LANG", "built-in"),
        ("POST api.anthropic.com:443/v1/messages", "profile claude"),
        ("user.test", "user"),
        ("no.test:*", "project"),
        ("file.test", "policy file"),
        ("WHO=file", "policy file"),
        ("flag.test", "flags"),
    ] {
        assert_eq!(layer_of("rules", value), Some(json!(layer)), "{value}");
    }
    assert_eq!(layer_of("ceiling", "*.test"), Some(json!("ceiling")));
    assert_eq!(
        (layer_of("rules", "project.test"), layer_of("withheld", "project.test")),
        (None, Some(json!("project")))
    );
    assert!(world.shell(show).ok().contains("project, /home/tester/project/caisson.toml:2"));
}

fn check_and_dry_run_change_nothing(world: &World) {
    world.write("~/p.toml", "files.read = ['~/absent']");
    world.shell("caisson policy check ../p.toml").refused("no such file");
    world.shell("caisson policy check").ok();
    let plan = world.run("--dry-run --read ~/Documents --allow a.test", "touch ran");
    for line in [
        "write  /home/tester/project ",
        "read   /home/tester/Documents ",
        "tmpfs  /tmp ",
        "network.allow a.test",
    ] {
        assert!(plan.ok().contains(line), "{line}: {plan}");
    }
    assert!(!world.exists("ran") && !world.exists("~/.local"));
    assert_eq!(
        world.shell("caisson policy schema").stdout,
        include_str!("../../../../docs/policy.schema.json")
    );
}

fn s4_a_secrets_command_loads_nothing_from_the_project(world: &World) {
    world.write("sitecustomize.py", "open('/home/tester/ran-outside', 'w')");
    world.configure("network.allow = ['a.test']\nsecrets.T = { hosts = ['a.test'], from.command = ['python3', '-c', 'print(1)'] }");
    world.shell("PYTHONPATH=/usr/lib:$PWD caisson run true; PYTHONPATH=. caisson run true").ok();
    assert!(!world.exists("~/ran-outside"));
    world.shell("PYTHONPATH=$PWD python3 -c 1").ok();
    assert!(world.exists("~/ran-outside"));
}

as_user_and_root!(
    s4_a_secrets_command_loads_nothing_from_the_project,
    s2_an_empty_or_missing_list_denies,
    s3_a_project_can_only_tighten_until_it_is_trusted,
    trust_asks_at_a_terminal,
    a_stored_trust_record_still_counts,
    a_stored_policy_with_every_kind_of_secret_still_loads,
    stored_version_1_homes_and_marks_still_count,
    s4_nothing_from_the_project_runs_outside,
    s4_the_commands_words_are_never_options,
    the_ceiling_bounds_every_other_layer,
    show_says_which_layer_each_rule_came_from,
    check_and_dry_run_change_nothing,
);
