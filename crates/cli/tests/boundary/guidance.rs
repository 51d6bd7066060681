//! A newcomer's mistakes, and whether Caisson's answer leads out of each.

use caisson_testkit::{World, as_user_and_root};

use crate::{KEY, web};

const FROM_DOTENV: &str =
    "network.allow = ['api.test']\nsecrets.KEY = { hosts = ['api.test'], from.field = '.env#KEY' }";

fn a_dotenv_line_gives_its_value_or_says_why_not(world: &World) {
    let [server, _] = web(world, &["api.test"]);
    world.configure(FROM_DOTENV);
    let request = "curl -sSf -H \"x-api-key: $KEY\" https://api.test";
    world.write(
        ".env",
        [b"# caf\xe9\r\nexport\tKEY=", KEY.as_bytes(), b"\t# work\r\nNOTE='\nKEY=other\n'"].concat(),
    );
    world.run("", request).ok();
    assert_eq!(server.last().header("x-api-key"), KEY);

    world.write(".env", "\nKEY=${OTHER}");
    world.run("", request).refused(".env:2: KEY refers to a variable");
    world.write(".env", format!("KEY={KEY}"));
    world.configure(&FROM_DOTENV.replace("field = '.env#KEY'", "file = '.env'"));
    world.run("", request).refused("the whole of").says(".env#KEY");
    assert_eq!(server.seen().len(), 1);
}

fn a_jobs_denial_names_its_own_table(world: &World) {
    let _servers = web(world, &[]);
    let job = "network.allow = ['docs.test']\n[jobs.n]\ncommand = ['curl', '-s', 'docs.test']\n";
    world.configure(job);
    world.shell("caisson job run n").fails().says("add docs.test to `network.allow` under [jobs.n]");
    world.shell("caisson policy suggest").refused("[jobs.n]");
    world.configure(&format!("{job}allow = ['docs.test']"));
    world.shell("caisson job run n").refused("did you mean `network.allow`?");
    world.configure(&format!("{job}network.allow = ['docs.test']"));
    assert_eq!(world.shell("caisson job run n").ok(), "hello");
}

fn a_policy_is_checked_before_it_is_trusted(world: &World) {
    for (policy, problem) in [
        ("secrets.KEY.hosts = ['a.test']", "no rule allows"),
        ("jobs.n = { command = ['true'], time_zone = 'PST' }", "PST"),
    ] {
        world.write("caisson.toml", policy);
        world.shell("caisson policy check").refused(problem);
    }
    world.write("caisson.toml", "network.allow = ['a.test']\njobs.n.command = ['true']");
    world.shell("caisson policy check").says("not trusted").ok();
}

fn a_denial_that_another_sandboxs_settings_lose_is_named(world: &World) {
    world.write(
        "s.json",
        r#"{"network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {"denyRead": ["~/.aws"], "allowWrite": [], "denyWrite": [], "denyRead": ["$HOME/.ssh", "key "]}}"#,
    );
    world
        .shell("caisson srt --settings s.json true")
        .says("stands twice")
        .says("\"$HOME/.ssh\" protects nothing")
        .ok();
    world.shell("caisson policy import s.json").says("stands twice").says("\"key \" has a space").ok();
}

fn a_refused_upload_reads_why(world: &World) {
    let _servers = web(world, &["a.test"]);
    world.configure("network.allow = ['GET a.test/**']");
    let uploads = "head -c 300K /dev/zero > file; for _ in $(seq 10); do for version in --http1.1 --http2; do
        for data in x @file; do curl -sS $version --data-binary $data https://a.test; done; done; done";
    assert_eq!(world.run("", uploads).ok().matches("no rule allows it").count(), 40);
}

fn slips_on_the_command_line(world: &World) {
    let token = "ghp_madeUp0123456789abcdefghijklmnopqrst";
    world.run(&format!("--secret {token}@a.test"), "true").refused("never its value").never_shows(token);
    world.shell("caisson run claude").exits(127).never_shows("log in");
    for (line, hint) in [
        ("caisson claude", "caisson run claude"),
        ("caisson run 'ls -la'", "each word"),
        ("caisson allow last ~/Documents", "--read"),
        ("caisson run --read '$HOME/Documents' true", "write ~"),
        ("caisson diff notes.txt", "caisson ps --all"),
    ] {
        world.shell(line).says(hint);
    }
}

as_user_and_root!(
    a_dotenv_line_gives_its_value_or_says_why_not,
    a_jobs_denial_names_its_own_table,
    a_policy_is_checked_before_it_is_trusted,
    a_denial_that_another_sandboxs_settings_lose_is_named,
    a_refused_upload_reads_why,
    slips_on_the_command_line
);
