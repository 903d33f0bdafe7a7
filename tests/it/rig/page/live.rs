//! Tests the page's live updates, outages, the keyboard, and a large repository.

use super::*;

#[test]
#[ignore = "needs Chromium"]
fn updates_leave_the_reader_alone_and_old_data_never_looks_live() {
    let sandbox = Sandbox::new();
    let envs = ["api", "web-1", "web-2"].map(|name| files_env(name, name, "approval: always,"));
    sandbox
        .write("all.yaml", envs.concat())
        .write("api/f", "")
        .write("web-1/f", "");
    (0..25).for_each(|number| _ = sandbox.write(&format!("web-2/{number:02}"), format!("file {number}\n")));
    sandbox.commit();
    let daemon = with_tokens(&sandbox).configure(ACCESS).serve();
    let page = Page::signed_in(&sandbox, &daemon, ADMIN);
    let focused = || page.eval("document.activeElement.innerText || document.activeElement.value");

    page.sees(".chip", "Needs approval 3").press("/we");
    sandbox.remove("api").commit();
    page.sees(".diagnostics", "1 error")
        .press("b")
        .until("$$('.stage li').length === 2");
    assert_eq!(
        (focused(), page.eval("location.hash")),
        (json!("web"), json!("#/?q=web"))
    );

    // The row that has the focus keeps it when it moves to the top.
    page.press(DOWN).press("j").sees("a:focus", "web-2");
    sandbox.run("reject web-2").exits(0);
    page.sees(".attention li:first-child :focus", "Held")
        .press(ENTER)
        .sees("h1", "web-2");

    page.sees(".waits", "rejected")
        .press("jjj")
        .press(ENTER)
        .sees(".waits", "+file 2");
    let place = || {
        page.eval("document.activeElement.getBoundingClientRect().top")
            .as_f64()
            .unwrap()
    };
    page.eval("document.activeElement.scrollIntoView()");
    let before = place();
    assert!(page.eval("scrollY").as_f64().unwrap() > 100.0);
    sandbox.write("web-2/02", "another\n").commit();
    page.sees(".waits", "+another")
        .sees("h1", "Needs approval")
        .sees("summary:focus", "create 02");
    assert_eq!(page.count(".waits details[open]"), 1);
    assert!(
        (place() - before).abs() < 3.0,
        "the row moved from {before} to {}",
        place()
    );

    page.press("k")
        .sees("summary:focus", "create 01")
        .eval("$('.waits button').focus()");
    page.press(TAB)
        .press(ENTER)
        .sees("dialog", "Approve 1 plan for web-2")
        .press(ESCAPE)
        .sees("button:focus", "Approve");
    page.press("?")
        .sees("dialog", "Keyboard shortcuts")
        .press(ESCAPE)
        .press("ga")
        .sees("h1", "Audit log");
    page.back().sees(".waits", "+another");
    page.assert_quiet(&[]);

    let network = |offline: bool| {
        let conditions = json!({"offline": offline, "latency": 0, "downloadThroughput": -1, "uploadThroughput": -1});
        page.devtools("Network.enable", json!({}))
            .devtools("Network.emulateNetworkConditions", conditions)
    };
    network(true).sees(".alarm", "Not live").sees(".waits", "+another");
    assert_eq!(
        page.eval("[getComputedStyle($('main')).filter, $('.waits .primary').ariaDisabled]"),
        json!(["grayscale(1)", "true"])
    );
    sandbox.write("web-2/02", "meanwhile\n").commit();
    network(false)
        .sees(".waits", "+meanwhile")
        .sees(".connection", "Live")
        .until("!$('.alarm').innerText");

    daemon.stop().exits(0);
    page.sees(".connection", "Not live")
        .sees(".alarm", "What you see is from");
    page.go("versions").sees(".alarm", "Cannot load this view");
    assert_eq!(page.eval("$('main').innerText"), "");
}

#[test]
#[ignore = "needs Chromium"]
fn a_thousand_environments_make_a_small_document() {
    let sandbox = Sandbox::new();
    sandbox.write("app/f", "").sync().exits(0);
    // With everything suspended, nothing has to be applied. Applying would take most of the test's time.
    sandbox.run("suspend --all").exits(0);
    for number in 1..=1000 {
        let folder = if number % 2 == 0 { "app" } else { "missing" };
        sandbox.write(
            &format!("envs/{number}.yaml"),
            files_env(&format!("env-{number}"), folder, ""),
        );
    }
    sandbox.commit();
    let daemon = with_tokens(&sandbox).configure(ACCESS).serve();
    let page = Page::signed_in(&sandbox, &daemon, ADMIN);

    page.sees(".stage .pager", "1–60 of 1,000")
        .sees(".diagnostics", "500 errors");
    // The suspension hides no error, and does not by itself make an environment need attention.
    page.sees("h1", "500 of 1,000 environments need attention")
        .sees(".attention li", "Held Suspended env-1 ");
    assert!(page.count("*") < 1500, "{} elements", page.count("*"));
    page.click(".stage .pager button", "Next")
        .sees(".stage li:first-child", "env-61");
    page.fill("#search", "env-1000")
        .sees(".stage li:only-child", "env-1000");
    page.assert_quiet(&[]);
}
