//! `caisson job run`.

use std::process::Stdio;

use caisson_testkit::{MOCK_HOST, MockHttp, Outcome, World, as_user_and_root, eventually};

use crate::{KEY, first_commit, install_probes, web};

const JOBS: usize = 20;
const SECRETS: usize = 29;
const STEM: &str = "made-up-value-of-secret";

/// A table whose command is a shell script.
pub(crate) fn job(name: &str, script: &str, more: &str) -> String {
    format!("[jobs.{name}]\ncommand = ['bash', '-ec', {}]\n{more}\n", serde_json::json!(script))
}

fn j1_each_of_twenty_jobs_has_its_own_secrets_and_no_other(world: &World) {
    let (value, host) =
        (|number: usize| format!("{STEM}-{number:02}"), |number: usize| format!("api{number}.test"));
    let hosts: Vec<_> = (0..SECRETS).map(host).collect();
    let api = MockHttp::hello(
        MOCK_HOST,
        443,
        Some(world.authority.server(&hosts.iter().map(String::as_str).collect::<Vec<_>>())),
    );
    install_probes(world);
    // A third each come from the environment, from the project, and from a directory that every job can read.
    let mut policy = String::new();
    for number in 0..SECRETS {
        let file = ["", "keys/{}", "~/shared/{}"][number % 3].replace("{}", &number.to_string());
        policy += &format!("[secrets.S{number}]\nhosts = ['{}']\n", host(number));
        if !file.is_empty() {
            world.write(&file, value(number));
            policy += &format!("from.file = '{file}'\n");
        }
    }
    let own = |job: usize| (job..SECRETS).step_by(JOBS).collect::<Vec<_>>();
    for number in 0..JOBS {
        // It may reach its neighbour's host too, and has no secret for that.
        let allowed: Vec<_> = own(number).into_iter().chain([(number + 1) % JOBS]).map(host).collect();
        let names: Vec<_> = own(number).iter().map(|it| format!("S{it}")).collect();
        let uses: String = own(number)
            .iter()
            .map(|it| format!("curl -sf -H \"x-api-key: $S{it}\" https://{}\n", host(*it)))
            .collect();
        let script = format!(
            "{uses}curl -s -H \"x-api-key: $S{number}\" https://{} > /dev/null\n! curl -s https://{} || exit 9\n\
             echo; env | grep -o '^S[0-9][0-9]*' | sort -V | xargs; cat keys/* /home/tester/shared/* 2> /dev/null || true\n\
             python3 search.py --skip=/usr --skip=/opt --skip=/etc --skip=/var --skip=/home/tools --skip=/.caisson/bin {}",
            host((number + 1) % JOBS),
            host((number + 2) % JOBS),
            STEM.chars().rev().collect::<String>(),
        );
        let grants = format!("secrets = {names:?}\nnetwork.allow = {allowed:?}\nfiles.read = ['~/shared']");
        policy += &job(&format!("job{number}"), &script, &grants);
    }
    world.configure(&policy);
    let variables: Vec<_> = (0..SECRETS).step_by(3).map(|it| (format!("S{it}"), value(it))).collect();
    for number in 0..JOBS {
        let (before, backend) = (api.seen().len(), if number % 4 == 3 { "landlock" } else { "namespaces" });
        let mut command = world.command("caisson");
        let outcome = Outcome::of(
            command
                .args(["job", "run", "--backend", backend, &format!("job{number}")])
                .envs(variables.clone()),
        );
        let lines: Vec<_> = outcome.never_shows(STEM).never_shows("found").ok().lines().collect();
        assert_eq!(lines[1], own(number).iter().map(|it| format!("S{it}")).collect::<Vec<_>>().join(" "));
        assert!(lines[2].starts_with("searched"), "{outcome}");
        let real = api.seen().split_off(before).into_iter().filter(|it| it.mentions(STEM));
        let real: Vec<_> =
            real.map(|it| (it.header("host").to_owned(), it.header("x-api-key").to_owned())).collect();
        assert_eq!(real, own(number).into_iter().map(|it| (host(it), value(it))).collect::<Vec<_>>());
    }
    // They are not for other runs either. Outside, the same search finds them.
    assert_eq!(
        world
            .run("--read ~/shared", "env | grep '^S[0-9]' || cat keys/* ~/shared/* 2> /dev/null || true")
            .ok(),
        ""
    );
    assert!(world.shell("cat keys/* ~/shared/*").ok().contains(STEM));
}

fn j1_a_job_has_the_denials_around_it_and_none_of_the_grants(world: &World) {
    let [_, server] = web(world, &[]);
    world.write("private", "mine");
    let general = "network = { allow = ['general.test'], deny = ['denied.test'] }\nfiles = { read = ['~/Documents'], hide = ['private'] }\nenv.set.GENERAL = '1'\n";
    let probes = [
        "curl -sf general.test",
        "curl -sf denied.test",
        "cat ~/Documents/diary",
        "cat private",
        "printenv GENERAL",
    ];
    for probe in probes {
        world.configure(&format!("{general}{}", job("it", probe, "network.allow = ['denied.test']")));
        world.shell("caisson job run it").fails();
    }
    assert!(server.seen().is_empty());
    world.run("", &[probes[0], probes[2], probes[4]].join(";")).ok();

    world.write_script(
        "/home/tools/bin/claude",
        "env | grep -o '^ANTHROPIC_API_KEY\\|^CLAUDE_CODE_OAUTH_TOKEN' | xargs",
    );
    let run =
        || world.shell(&format!("ANTHROPIC_API_KEY={KEY} CLAUDE_CODE_OAUTH_TOKEN={KEY}2 caisson job run it"));
    world.configure("jobs.it.command = ['claude']");
    assert_eq!(run().says("in the job's `secrets`").ok(), "");
    world.configure("jobs.it = { command = ['claude'], secrets = ['CLAUDE_CODE_OAUTH_TOKEN'] }");
    assert_eq!(run().ok(), "CLAUDE_CODE_OAUTH_TOKEN");
}

fn j1_no_job_gets_anothers_secret_by_its_name_its_variable_or_its_file(world: &World) {
    let [api, _] = web(world, &["api.test"]);
    let script =
        "curl -sf -H \"x-api-key: $KEY\" https://api.test; ! cat ~/jobs/a/key ~/given/below/KEY 2> /dev/null";
    let table = |name: &str, more: &str| {
        world.write(&format!("~/jobs/{name}/key"), format!("{KEY}-of-{name}"));
        let grants = "network.allow = ['api.test']\nfiles.read = ['~/jobs', '~/given']\nsecrets.KEY.hosts = ['api.test']";
        job(name, script, &format!("project = '~/jobs/{name}'\n{grants}\n{more}"))
    };
    world.configure(&(table("a", "secrets.KEY.from.file = 'key'") + &table("b", "")));
    for file in ["KEY", "b.KEY", "below/KEY"] {
        world.write(&format!("~/given/{file}"), format!("{KEY}-in-{file}"));
    }
    for (name, value) in [("a", "of-a"), ("b", "in-b.KEY")] {
        assert_eq!(world.shell(&format!("caisson job run --credentials ~/given {name}")).ok(), "hello");
        assert_eq!(api.last().header("x-api-key"), format!("{KEY}-{value}"));
    }
    assert!(world.shell("caisson job export systemd").ok().contains("credentials/b.KEY"));
    let pods = world.shell("caisson job export kubernetes --image x");
    pods.says("caisson-secret-key.a").says("caisson-secret-key.b").says("files.read ~/jobs").ok();

    world.shell("git init -q ~/jobs; caisson job run b").refused("all of which it would get");
    world.configure(&(table("b", "") + &job("c", "printenv KEY", "env.pass = ['KEY']")));
    world.shell(&format!("KEY={KEY} caisson job run c")).refused("does not name").never_shows(KEY);
    world.configure(&(table("b", "") + &job("c", "echo plain words of b", "")));
    world
        .shell("KEY='plain words of b' caisson job export kubernetes --image x c")
        .refused("value of a secret");
}

fn j3_a_job_that_is_told_to_stop_applies_nothing(world: &World) {
    world.configure(&job("last", "trap 'exit 0' TERM; touch half; echo ready; sleep 30 & wait", ""));
    let script = "caisson job run last > ~/said & for _ in $(seq 999); do ! grep -q ready ~/said || break; sleep 0.02; done; kill $!; wait $!";
    world.shell(script).exits(128 + libc::SIGTERM).says("not applied");
    assert!(!world.exists("half") && world.shell("caisson diff").ok().contains("half"));
}

fn j2_no_two_jobs_share_a_home(world: &World) {
    let script = "ls ~ | xargs; touch ~/$OWN";
    let kept = |name| job(name, script, &format!("env.set.OWN = '{name}'\nfiles.home = 'project'"));
    world.configure(&[kept("a"), kept("b"), job("fresh", script, "env.set.OWN = 'fresh'")].concat());
    world.run("", "touch ~/by-hand").ok();
    for (name, found) in [("a", ""), ("b", ""), ("fresh", ""), ("a", "a"), ("b", "b"), ("fresh", "")] {
        assert_eq!(world.shell(&format!("caisson job run {name} | sed 's/project//'")).ok(), found, "{name}");
    }
}

fn j3_only_success_applies_and_never_what_is_protected(world: &World) {
    first_commit(world);
    let _server = web(world, &[]);
    let endings = [
        ("exit 3", 3),
        ("sleep 60", 124),
        ("curl -s -d @$HOME/.aws/credentials a.test; true", 123),
        ("true", 0),
    ];
    for (ending, code) in endings {
        let time = if code == 124 { "2s" } else { "9m" };
        let more = format!("limits.time = '{time}'\nnetwork.allow = ['a.test']");
        world.configure(&job("it", &format!("echo b > b; echo x > .envrc; {ending}"), &more));
        world.shell("mkdir -p below; cd below; caisson job run it").exits(code);
        assert_eq!((world.exists("b"), world.exists(".envrc")), (code == 0, false), "{ending}");
        assert!(world.shell("caisson diff it").ok().contains(".envrc"));
    }
}

fn j4_two_runs_of_a_job_never_overlap(world: &World) {
    world.write("~/marks/.keep", "");
    let script =
        "echo >> ~/marks/started; for _ in $(seq 3000); do [ ! -e ~/marks/stop ] || break; sleep 0.02; done";
    world.configure(&[job("it", script, "files.write = ['~/marks']"), job("other", "true", "")].concat());
    let start = || world.command("caisson").args(["job", "run", "it"]).stderr(Stdio::null()).spawn().unwrap();
    let mut all: Vec<_> = (0..6).map(|_| start()).collect();
    eventually("all but one have given up", || {
        all.iter_mut().filter_map(|it| it.try_wait().unwrap()).count() == 5
    });
    eventually("one has started", || world.exists("~/marks/started"));
    world.shell("caisson job run it").refused("is running already");
    assert!(world.shell("caisson job run other; caisson job list").ok().contains("running"));
    // A crash leaves no lock behind.
    all.iter_mut().for_each(|it| drop((it.kill(), it.wait())));
    assert!(world.shell("caisson job list").ok().contains("unfinished"));
    world.shell("touch ~/marks/stop; caisson job run it").ok();
    assert_eq!(world.read("~/marks/started"), "\n\n");
}

fn s3_a_projects_job_waits_for_trust(world: &World) {
    world.write("caisson.toml", job("it", "touch ran", "network.allow = ['a.test']"));
    world.shell("caisson job run it").refused("not trusted");
    assert_eq!(world.shell("caisson job list").says("caisson trust").ok(), "");
    world.shell("caisson trust --yes; caisson job run it").says("it: network.allow a.test").ok();
    assert!(world.exists("ran"));
}

fn a_job_can_name_its_project_and_take_its_secrets_from_a_directory(world: &World) {
    let [api, _] = web(world, &["api.test"]);
    let more = "project = '~/project'\nnetwork.allow = ['api.test']\nsecrets.KEY.hosts = ['api.test']\nfiles.read = ['~/given']";
    let script = "curl -sf -H \"x-api-key: $KEY\" https://api.test > got; ! cat ~/given/* 2> /dev/null";
    world.configure(&[job("it", script, more), job("homeless", "true", "")].concat());
    world.write("~/given/KEY", KEY);
    world.write("~/given/OTHER", "another job's");
    assert_eq!(world.shell("cd ~; caisson job run --credentials given it").ok(), "");
    assert_eq!((api.last().header("x-api-key"), world.read("got").as_str()), (KEY, "hello"));
    world.shell("cd ~; caisson job run homeless").refused("cannot be a project").says("project = ");
    world.shell("caisson job run --credentials absent it").refused("such file");
    world.shell("caisson job run it").refused("KEY");
}

fn a_bad_table_is_shown_at_its_line(world: &World) {
    for (line, cause) in [
        ("schedule = '61 * * * *'", "`61` is no minute"),
        ("schedule = '0 3 * *'", "has 4"),
        ("schedule = '0 0 30 feb *'", "none of its months"),
        ("time_zone = 'Mars/Olympus'", "not a time zone"),
        ("limits.time = 'soon'", "not a length of time"),
        ("history.size = '4 gallons'", "not a size"),
        ("shedule = '@daily'", "did you mean `schedule`"),
        ("servers = ['absent']", "no MCP server"),
        ("project = 'relative'", "as its `project`"),
        ("secrets = ['ghp_madeUpValueInTheWrongPlace']", "neither under [secrets]"),
        (
            "secrets = ['ghp_madeUp']\n[secrets.GH_TOKEN]\nhosts = ['a.test']\n[network]\nallow = ['a.test']",
            "it can name GH_TOKEN",
        ),
        ("secrets = ['ghp-madeUpValueInTheWrongPlace']", "cannot have this here"),
        ("secrets.KEY = 'ghp_madeUpValueInTheWrongPlace'", "cannot have this here"),
    ] {
        world.configure(&job("it", "touch ran", line));
        for command in ["job run it", "policy check"] {
            world
                .shell(&format!("caisson {command}"))
                .refused(cause)
                .says("config.toml:3:")
                .never_shows("madeUp");
        }
    }
    world.configure("[jobs.it]\nschedule = '@daily'");
    world.shell("caisson job run it").refused("names no program");
    world.configure(&job("it", "true", ""));
    world.shell("caisson job run ti").refused("the jobs here are: it");
    assert!(!world.exists("ran"));
}

as_user_and_root!(
    j1_each_of_twenty_jobs_has_its_own_secrets_and_no_other,
    j1_a_job_has_the_denials_around_it_and_none_of_the_grants,
    j2_no_two_jobs_share_a_home,
    j1_no_job_gets_anothers_secret_by_its_name_its_variable_or_its_file,
    j3_a_job_that_is_told_to_stop_applies_nothing,
    j3_only_success_applies_and_never_what_is_protected,
    j4_two_runs_of_a_job_never_overlap,
    s3_a_projects_job_waits_for_trust,
    a_job_can_name_its_project_and_take_its_secrets_from_a_directory,
    a_bad_table_is_shown_at_its_line,
);
