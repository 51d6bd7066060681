//! What the user is told about the network.

use caisson_testkit::{MOCK_HOST, MockHttp, World, as_user_and_root};

fn each_denial_is_one_line_whose_flag_allows_it(world: &World) {
    let _servers = [80, 8080].map(|port| MockHttp::hello(MOCK_HOST, port, None));
    world.dns.set("inner.test", &["127.0.0.2"]);
    let _inner = MockHttp::hello("127.0.0.2", 80, None);
    for (granted, url) in [
        ("", "a.test"),
        ("--allow a.test", "a.test:8080"),
        ("", MOCK_HOST),
        ("--allow inner.test", "inner.test"),
    ] {
        let script = format!("curl -sf {url} || curl -sf {url} || curl -sf {url}");
        let denied = world.run(granted, &script);
        assert_eq!(denied.fails().stderr.lines().count(), 1, "{denied}");
        let (_, flag) = denied.stderr.rsplit_once("add ").unwrap();
        let allowed = world.run(&format!("{granted} {flag}"), &script);
        assert_eq!((allowed.ok(), allowed.stderr.as_str()), ("hello", ""));
    }
    assert_eq!(world.run("--quiet", "curl -sf a.test").fails().stderr, "");
}

fn a_server_that_is_down_is_not_called_a_denial(world: &World) {
    world
        .run("--allow a.test", "curl -sf a.test")
        .fails()
        .says("a.test:80 is allowed, and cannot be reached")
        .never_shows("denied");
}

fn a_flood_of_denials_is_bounded_and_names_stay_text(world: &World) {
    let flood = "import socket\ns = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)\n\
                 for label in [b'\\x1b[2J\\nforged'] + [b'n%d' % i for i in range(1500)]:\n  \
                 s.sendto(b'\\0\\1\\1\\0\\0\\1' + bytes(6) + bytes([len(label)]) + label + b'\\0\\0\\1\\0\\1', ('127.0.0.1', 53)); s.recv(512)";
    let outcome =
        caisson_testkit::Outcome::of(world.command("caisson").args(["run", "python3", "-c", flood]));
    outcome.says("\\x1b[2J\\nforged").says("the rest are not listed").never_shows("\x1b").ok();
    assert_eq!(outcome.stderr.lines().count(), 1001);
}

as_user_and_root!(
    each_denial_is_one_line_whose_flag_allows_it,
    a_server_that_is_down_is_not_called_a_denial,
    a_flood_of_denials_is_bounded_and_names_stay_text,
);
