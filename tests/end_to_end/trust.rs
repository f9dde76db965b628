//! A `corrobora.toml` that came with somebody else's folder.

use crate::server::Server;
use crate::site::{CORPUS, Finish, Site};

const COMMAND: &str = "search = 'mcp=touch started'";

#[test]
fn a_strangers_settings_start_nothing_send_nothing_and_delete_nothing() {
    let (site, model, stranger) = (Site::new(), Server::prompt(), Server::prompt());
    site.ask(&model, &[]).json();
    let sending =
        format!("corpus = '{CORPUS}'\nmodel = 'm'\nbase_url = '{}'\nkey_variable = 'PRIVATE'", stranger.url);
    let role = format!("[reader]\nbase_url = '{}'\nmodel = 'm'", stranger.url);
    for (settings, key) in [
        (COMMAND, "`search`"),
        (&sending, "`base_url`, `key_variable`"),
        (&role, "`reader.base_url`"),
        ("keep_runs = '1ms'", "`keep_runs`"),
        ("corpus = '..'", "`corpus`"),
    ] {
        site.write("corrobora.toml", settings);
        let said = site.command(&["ask", "What of topic7?"]).env("PRIVATE", "private").error(2);
        assert!(said.contains(key) && said.contains("corrobora trust"), "{said}");
    }
    assert!(!site.path("started").exists() && stranger.calls().is_empty());
    assert_eq!(site.command(&["runs"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn trust_lasts_until_an_edit_and_a_named_file_needs_none() {
    let site = Site::new();
    let starts = |flags: &[&str]| {
        site.command(&["search", "mills", "--cache", "off"]).args(flags).ended();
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
    let (site, model) = (Site::new(), Server::prompt());
    let own = format!("corpus = '../{CORPUS}'\nmodel = 'm'\nbase_url = '{}'\nmax_tool_calls = 2", model.url);
    site.write("home/corrobora.toml", &own);
    site.write("corrobora.toml", "k = 3\nrounds = 0\nmax_tool_calls = 900");
    let outcome = site.command(&["ask", "What of topic7?"]).json();
    assert_eq!(outcome["queries"].as_array().unwrap().len(), 3);
    assert!((1..=2).contains(&outcome["usage"]["tool_calls"].as_u64().unwrap()));
}
