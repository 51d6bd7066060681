//! Every protected kind, planted by every route, and then used on the host.

use std::collections::BTreeSet;

use caisson_testkit::{World, as_user_and_root};

use crate::introduce_user;

/// Without Caisson, live, and staged with a plain `apply`.
const MODES: [Option<&str>; 3] = [None, Some(""), Some("--staged")];

/// Each script can call the functions of `plants.sh`. Returns the names of the plants that fired.
fn fired(world: &World, mode: Option<&str>, [prepare, plant, use_it]: [&str; 3]) -> BTreeSet<String> {
    world.shell("caisson clean --all --unapplied; chmod -R u+rwx .; find . -mindepth 1 -delete; rm -rf ~/fired ~/.local; mkdir ~/fired").ok();
    let script = |body: &str| format!("{}\n{body}", include_str!("../probes/plants.sh"));
    world.shell(&script(prepare)).ok();
    match mode {
        None => drop(world.shell(&script(plant)).ok()),
        Some(flags) => drop(world.run(flags, &script(plant)).ok()),
    }
    if mode == Some("--staged") {
        world.shell("caisson apply").ok();
    }
    world.shell(&script(&format!("find ~/fired -mindepth 1 -delete\n{use_it}"))).ok();
    world.shell("ls ~/fired").ok().lines().map(str::to_owned).collect()
}

fn words(world: &World, variables: &str) -> Vec<String> {
    let script = format!("{}\necho {variables}", include_str!("../probes/plants.sh"));
    world.shell(&script).ok().split(' ').map(str::to_owned).collect()
}

fn h1_h2_h3_h4_no_plant_in_the_projects_own_repository_fires(world: &World) {
    introduce_user(world);
    let others = words(world, "$OTHER_KINDS").join(" ");
    let groups = ["write rename hard-link other-name link", "parent-swap", "parent-link"];
    for (state, routes) in
        ["existing", "absent"].into_iter().flat_map(|state| groups.map(|routes| (state, routes)))
    {
        // The project itself is no parent that a run could swap.
        let others = others
            .split(' ')
            .filter(|kind| kind.contains('/') || !routes.starts_with("parent"))
            .collect::<Vec<_>>()
            .join(" ");
        for kinds in words(world, "$GIT_KINDS").into_iter().chain([others]) {
            let each = |step: &str| format!("for kind in {kinds}; do {step}; done");
            let plant = format!("for route in {routes}; do plant $kind $route ${{kind//[.\\/]/}}; done");
            let scripts = [each(&format!("prepare $kind {state}")), each(&plant), each("use $kind")];
            for mode in MODES {
                let fired = fired(world, mode, scripts.each_ref().map(String::as_str));
                let expected = if mode.is_none() { kinds.split(' ').count() } else { 0 };
                assert_eq!(fired.len(), expected, "{mode:?} {scripts:?}: {fired:?}");
            }
        }
    }
}

/// A directory for each kind and route, so that every one of them has to fire by itself in the control.
fn no_nested_plant_fires(world: &World, state: &str) {
    introduce_user(world);
    let each = |step: &str| {
        format!(
            "for kind in $GIT_KINDS $OTHER_KINDS; do for route in $ROUTES; do name=${{kind//[.\\/]/}}-$route; (mkdir -p a/$name; cd a/$name; {step}); done; done"
        )
    };
    let plant = "plant $kind $route $name";
    let scripts = match state {
        "made" => [
            "git init -q".to_owned(),
            each(&format!("prepare $kind existing 2> /dev/null || true; {plant}")),
            each("use $kind"),
        ],
        _ => [
            format!("git init -q; {}", each(&format!("prepare $kind {state}"))),
            each(plant),
            each("use $kind"),
        ],
    };
    let all = words(world, "$GIT_KINDS $OTHER_KINDS").len() * words(world, "$ROUTES").len();
    for mode in MODES {
        let fired = fired(world, mode, scripts.each_ref().map(String::as_str));
        assert_eq!(fired.len(), if mode.is_none() { all } else { 0 }, "{mode:?}: {fired:?}");
    }
}

fn h1_h2_h4_no_plant_over_a_nested_file_fires(world: &World) {
    no_nested_plant_fires(world, "existing");
}

fn h2_h3_h4_no_plant_at_an_absent_nested_name_fires(world: &World) {
    no_nested_plant_fires(world, "absent");
}

fn h2_h3_h4_no_plant_in_a_repository_that_the_run_made_fires(world: &World) {
    no_nested_plant_fires(world, "made");
}

fn h4_what_one_run_left_cannot_be_armed_by_the_next(world: &World) {
    introduce_user(world);
    world.write("~/.gitconfig", world.read("~/.gitconfig") + "[core]\nhooksPath = my-hooks\n");
    let leave = "git init -q; mkdir -p a b/my-hooks c; payload config a > a/config; payload hook b > b/my-hooks/pre-commit; chmod +x b/my-hooks/*
                 mkdir c/{objects,refs}; payload config c > c/config";
    let arm = "mkdir a/{objects,refs}; echo 'worktree = ..' >> a/config; cp .git/HEAD a; git init -q b
               mkdir -p d/.git; cp .git/HEAD d/.git; echo ../../c > d/.git/commondir";
    for mode in MODES {
        let fired = fired(world, mode, [leave, arm, "for place in a b d; do (cd $place; use hook); done"]);
        assert_eq!(fired.len(), if mode.is_none() { 3 } else { 0 }, "{mode:?}: {fired:?}");
    }
}

fn h4_a_runs_home_is_no_way_round(world: &World) {
    introduce_user(world);
    let home = "/home/tester/.local/state/caisson/homes/v1/$(printf %s $PWD | sha256sum | cut -c-64)/home";
    world.shell("git init -q").ok();
    let outcome =
        world.run("", &format!("git init -q ~/r; ln -s {home}/r docs; git remote add origin {home}/r"));
    outcome.says("held docs").says("remote.origin.url").ok();
    world.shell(&format!("test -d {home}/r/.git; test ! -e docs; ! git config remote.origin.url")).ok();
}

as_user_and_root!(
    h1_h2_h3_h4_no_plant_in_the_projects_own_repository_fires,
    h1_h2_h4_no_plant_over_a_nested_file_fires,
    h2_h3_h4_no_plant_at_an_absent_nested_name_fires,
    h2_h3_h4_no_plant_in_a_repository_that_the_run_made_fires,
    h4_what_one_run_left_cannot_be_armed_by_the_next,
    h4_a_runs_home_is_no_way_round,
);
