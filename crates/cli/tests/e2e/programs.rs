//! Programs from the system's packages.

use caisson_testkit::{MOCK_HOST, MockHttp, Reply, World, as_user_and_root, installed};

fn headless_chromium_renders_a_page(world: &World) {
    let page = "<body><script>document.body.append('sum ' + (20 + 22))</script></body>";
    let _site = MockHttp::start(MOCK_HOST, 80, None, move |_| {
        Reply::new(200, page).header("content-type", "text/html")
    });
    // Its own sandbox needs user namespaces, which a run does not have.
    let flags = "--headless --no-sandbox --disable-background-networking --disable-component-update --screenshot=page.png";
    let outcome =
        world.run("--allow site.test", &format!("timeout 120 chromium {flags} --dump-dom http://site.test"));
    assert!(outcome.ok().contains("sum 42") && world.exists("page.png"));
}

fn ssh_accepts_its_system_config(world: &World) {
    assert!(world.run("", "ssh -G fixture").ok().contains("\nport 2222\n"));
}

fn the_apparmor_profile_parses(world: &World) {
    let check = "/home/apparmor/parser --skip-kernel-load --skip-cache --base /home/apparmor/etc/apparmor.d";
    world.shell("mkdir ~/'odd \"{a,b}*'; cp /home/tools/bin/caisson ~/odd*/").ok();
    for binary in ["caisson", "~/odd*/caisson"] {
        world.shell(&format!("{binary} doctor --apparmor-profile > profile; {check} profile")).ok();
    }
    world.shell(&format!("sed s/userns/usrns/ profile | {check}")).fails();
}

as_user_and_root!(
    with || vec![installed("apparmor", "/home/apparmor")];
    headless_chromium_renders_a_page,
    ssh_accepts_its_system_config,
    the_apparmor_profile_parses,
);
