//! A `corrobora.toml` that came with somebody else's folder can do no harm until it is trusted.

use crate::server::Server;
use crate::site::{CORPUS, Finish, Site, array, site_and_server};

const COMMAND: &str = "search = 'mcp=touch started'";

#[test]
fn untrusted_settings_start_nothing_send_nothing_and_delete_nothing() {
    let (site, model) = site_and_server();
    let untrusted = Server::prompt();
    site.ask(&model, &[]).json();
    let sending = format!("corpus = '{CORPUS}'\n{}\nkey_variable = 'PRIVATE'", untrusted.settings());
    let role = format!("[reader]\n{}", untrusted.settings());
    for (settings, key) in [
        (COMMAND, "`search`"),
        (&sending, "`base_url`, `key_variable`"),
        (&role, "`reader.base_url`"),
        ("keep_runs = '1ms'", "`keep_runs`"),
        ("corpus = '..'", "`corpus`"),
    ] {
        site.write("corrobora.toml", settings);
        let mut ask = site.command(&["ask", "What of topic7?"]);
        ask.env("PRIVATE", "private").assert_fails(2, &[key, "corrobora trust"]);
    }
    assert!(!site.path("started").exists() && untrusted.calls().is_empty());
    assert_eq!(site.run_count(), 1);
}

#[test]
fn trust_lasts_until_an_edit_and_a_named_file_needs_none() {
    let site = Site::new();
    let starts = |flags: &[&str]| {
        site.command(&["search", "mills", "--cache", "off"]).args(flags).run();
        std::fs::remove_file(site.path("started")).is_ok()
    };
    site.write("corrobora.toml", COMMAND);
    assert!(!starts(&[]));
    site.command(&["trust"]).text();
    assert!(starts(&[]));
    site.write("corrobora.toml", &format!("{COMMAND}\nk = 3"));
    assert!(!starts(&[]) && starts(&["--config", "corrobora.toml"]));
    site.command(&["trust"]).text();
    site.command(&["trust", "--revoke"]).text();
    assert!(!starts(&[]));
}

#[test]
fn harmless_settings_need_no_trust_and_hide_none_of_the_users_own() {
    let (site, model) = site_and_server();
    let own = format!("corpus = '../{CORPUS}'\nmodel = 'm'\nbase_url = '{}'\nmax_tool_calls = 2", model.url);
    site.write("home/corrobora.toml", &own);
    site.write("corrobora.toml", "k = 3\nrounds = 0\nmax_tool_calls = 900");
    let outcome = site.command(&["ask", "What of topic7?"]).json();
    assert_eq!(array(&outcome["queries"]).len(), 3);
    assert!((1..=2).contains(&outcome["usage"]["tool_calls"].as_u64().unwrap()));
}
