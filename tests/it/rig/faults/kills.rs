//! Kills the daemon with `kill -9` at seeded moments. `FAULT_ROUNDS` and `FAULT_SEED` choose the run, and `--nocapture`
//! shows its counts.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::*;

const ENVS: [&str; 3] = ["a", "b", "c"];

/// This is what Git asks for. No name is used twice, so a new UID shows that an object was deleted and made again.
#[derive(Clone, Default)]
struct Wish {
    /// This maps each ConfigMap's name to its environment and value.
    objects: BTreeMap<String, (&'static str, usize)>,
    things: BTreeSet<String>,
    edition: usize,
}

impl Wish {
    /// Creates, changes, moves and removes objects at random, and changes something in every environment.
    fn revise(&mut self, random: &mut Rng, with_module: bool) {
        self.edition += 1;
        let (edition, any_env) = (self.edition, |random: &mut Rng| random.choice(ENVS).unwrap());
        self.objects.retain(|name, (env, value)| {
            match random.u8(..8) {
                _ if name.starts_with("anchor") => *value = edition,
                0 | 1 => return false,
                2 => *value = edition,
                3 => *env = any_env(random),
                4 => (*env, *value) = (any_env(random), edition),
                _ => {}
            }
            true
        });
        self.objects
            .extend(ENVS.map(|env| (format!("anchor-{env}"), (env, edition))));
        for number in 0..random.usize(2..7) {
            self.objects
                .insert(format!("o-{edition}-{number}"), (any_env(random), edition));
        }
        if with_module {
            self.things.retain(|_| random.bool());
            self.things
                .extend((0..random.usize(1..3)).map(|number| format!("t-{edition}-{number}")));
        }
    }

    fn push(&self, sandbox: &Sandbox) -> String {
        for env in ENVS {
            let own = self.objects.iter().filter(|(_, (owner, _))| *owner == env);
            let all: String = own.map(|(name, (_, value))| config(name, &value.to_string())).collect();
            sandbox.write(&format!("{env}/all.yaml"), all);
        }
        declare_things(sandbox, &self.things, "sleep 0.1");
        push(sandbox)
    }

    fn is_met_by(&self, live: &BTreeMap<String, Object>) -> bool {
        let ours = live
            .iter()
            .filter(|(name, _)| *name != "bystander")
            .map(|(name, one)| (name, one.value.clone()));
        ours.eq(self.objects.iter().map(|(name, (_, value))| (name, value.to_string())))
    }

    /// Asserts that each object that Git asks for, and that existed in `earlier`, has kept its UID.
    #[track_caller]
    fn assert_kept(&self, earlier: &BTreeMap<String, Object>, later: &BTreeMap<String, Object>) {
        for (name, object) in earlier.iter().filter(|(name, _)| self.objects.contains_key(*name)) {
            assert_eq!(
                later.get(name).map(|one| &one.uid),
                Some(&object.uid),
                "{name} was deleted"
            );
        }
        assert_eq!(later["bystander"], earlier["bystander"]);
    }
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// Waits for a seeded point of the sync. Points are counted in steps and not in time, so that a slow machine meets the
/// same ones.
fn await_moment(daemon: &Running, proxy: &Proxy, random: &mut Rng, commit: &str, with_module: bool) {
    let (messages, reading) = (proxy.messages(), format!("reading commit {}", &commit[..7]));
    if random.u8(..10) == 0 {
        return std::thread::sleep(Duration::from_millis(random.u64(..200)));
    }
    let (requests, lines) = (random.usize(1..80), random.usize(1..7));
    let logged = |text: &str| {
        daemon
            .log()
            .split_once(&reading)
            .map_or(0, |(_, since)| since.matches(text).count())
    };
    eventually("the moment has come", || match with_module {
        true => logged("infra") >= lines || logged("infra: success") > 0,
        false => proxy.has_passed(messages + requests) || logged(": success") >= ENVS.len(),
    });
    std::thread::sleep(Duration::from_micros(
        random.u64(..if with_module { 200_000 } else { 10_000 }),
    ));
}

#[test]
#[ignore = "needs Kubernetes, Gitea and OpenTofu: tests/run"]
fn after_each_kill_the_next_start_converges_with_nothing_orphaned_lost_or_made_twice() {
    let (rounds, seed) = (number("FAULT_ROUNDS", 5), number("FAULT_SEED", 1));
    let (sandbox, namespace, mut random) = (with_tofu(Sandbox::new()), unique("kill"), Rng::with_seed(seed));
    let (hosted, proxy) = (Hosted::new(&sandbox), Proxy::to(&setting("RIG_KUBE_URL")));
    // The daemon fetches only when prompted. If it polled, a sync could be over before the push has returned.
    let source = hosted.config("").replace("300ms", "1d");
    sandbox.configure(&format!(
        "{source}\nconnections: {{default: {}}}",
        through(&sandbox, &proxy)
    ));
    kubectl(&format!("create namespace {namespace}"));
    kubectl(&format!(
        "create -n {namespace} configmap bystander --from-literal k=theirs"
    ));
    sandbox.write("envs.yaml", ENVS.map(|name| unguarded(name, &namespace, "")).concat());
    let mut wish = Wish::default();
    (0..4).for_each(|_| wish.revise(&mut random, true));
    wish.push(&sandbox);
    sandbox.json("sync --yes").exits(0);
    let (mut daemon, mut before, mut counts) = (sandbox.serve(), objects(&namespace), BTreeMap::<&str, u64>::new());
    sandbox.json("status --wait").exits(0);

    for round in 1..=rounds {
        let (_round, with_module) = (Shown(format!("in round {round} of seed {seed}")), round % 10 == 5);
        wish.revise(&mut random, with_module);
        let mut commit = wish.push(&sandbox);
        let prompt = sandbox.start("status --wait");
        await_moment(&daemon, &proxy, &mut random, &commit, with_module);
        let log = daemon.log();
        drop((daemon, prompt));
        assert!(!log.contains("panicked"), "{log}");

        let (left, status) = (objects(&namespace), sandbox.json("status"));
        wish.assert_kept(&before, &left);
        assert!(!status.stdout.contains("inprogress"), "{}", status.stdout);
        let has_read = status.report()["commit"] == *commit;
        assert!(
            !has_read || status.code != 0 || wish.is_met_by(&left),
            "it claims success: {}",
            status.stdout
        );
        let moment = match (has_read, status.code) {
            (false, _) => "before the commit was recorded",
            (true, 0) => "after the sync",
            _ if with_module && status.env("infra")["state"] != "success" => "during a sync, in the module's run",
            _ if left == before => "during a sync, before any write to the cluster",
            _ if wish.is_met_by(&left) => "during a sync, after the last write to the cluster",
            _ => "during a sync, with the cluster half changed",
        };
        *counts.entry(moment).or_default() += 1;

        // Only a record made before the kill can tell the next daemon to prune what Git then drops.
        if random.bool() {
            wish.revise(&mut random, with_module);
            commit = wish.push(&sandbox);
            *counts.entry("and Git moved on before the restart").or_default() += 1;
        }
        if random.u8(..4) == 0 {
            let _starting = sandbox.start("serve");
            std::thread::sleep(Duration::from_millis(random.u64(..300)));
            *counts.entry("and the restart was killed too").or_default() += 1;
        }
        daemon = sandbox.serve();
        await_success(&sandbox, &commit);
        before = objects(&namespace);
        wish.assert_kept(&left, &before);
        assert!(wish.is_met_by(&before), "{before:#?}\nis not\n{:#?}", wish.objects);
        assert_eq!(things(&sandbox), Vec::from_iter(wish.things.clone()));
        println!("round {round}: {moment}");
    }
    daemon.stop().exits(0);
    sandbox.assert_settled();
    sandbox.json("drift").exits(0);
    println!("{rounds} kills with seed {seed}: {counts:#?}");
    assert!(counts.keys().any(|moment| moment.starts_with("during")));

    // Removing every environment shows that no object was left out of the inventories.
    sandbox.remove("envs.yaml");
    push(&sandbox);
    sandbox.json("sync").exits(0);
    assert_eq!(values(&namespace), ["bystander=theirs"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_run_whose_daemon_was_killed_is_not_said_to_be_in_progress() {
    let ((sandbox, namespace), proxy) = (cluster(), Proxy::to(&setting("RIG_KUBE_URL")));
    sandbox.configure(&format!("connections: {{default: {}}}", through(&sandbox, &proxy)));
    sandbox
        .write("a.yaml", env("a", &namespace, ""))
        .write("a/all.yaml", manifests("x=1"))
        .commit();
    for command in ["serve", "sync"] {
        proxy.set(Link::Hanging);
        let (messages, running) = (proxy.messages(), sandbox.start(command));
        eventually("it asks the cluster", || proxy.messages() > messages);
        assert_eq!(sandbox.json("status").exits(3).states(), ["a inprogress"]);
        drop(running);
        assert_eq!(
            sandbox
                .json("status")
                .exits(3)
                .says("its last run was cut short")
                .states(),
            ["a pending"]
        );
    }
    proxy.set(Link::Up);
    sandbox.json("sync").exits(0);
}
