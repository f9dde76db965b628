//! Bad input and broken set-ups get one line that says what to do, and the right exit code.

use crate::server::{Reaction, Server};
use crate::site::{CORPUS, Finish, Site};

#[test]
fn bad_input_exits_with_2_and_starts_no_run() {
    let site = Site::new();
    for (arguments, advice) in [
        (&["ask", " ", "--corpus", CORPUS][..], "the question is empty"),
        (&["ask", "Why?", "--search", "altavista"], "one of wikipedia, searxng"),
        (&["ask", "Why?", "--search", "searxng"], "--search searxng=http://"),
        (&["ask", "Why?", "--search", "searxng=http://me:secret@localhost"], "no password"),
        (&["ask", "Why?", "--corpus", CORPUS, "--since", "last week"], "such as 2024-03-09"),
        (&["read", "nowhere.pdf"], "cannot read nowhere.pdf"),
        (&["read", "."], "it is a folder"),
        (&["read", "gopher://localhost"], "neither a file nor"),
        (&["ask", "Why?", "--corpus", "nowhere"], "nowhere does not exist"),
        (&["ask", "Why?", "--corpus", CORPUS, "--model", "no-such-model"], "--base-url"),
        (&["ask", "Why?", "--corpus", CORPUS, "-k", "0"], "from 1 to"),
        (&["ask", "Why?", "--corpus", CORPUS, "--context-tokens", "9"], "at least 512"),
        (&["ask", "Why?", "--corpus", CORPUS, "--prompts", "nowhere"], "prompts folder nowhere"),
        (&["ask", "Why?", "--corpus", CORPUS, "--base-url", "localhost"], "http or https"),
        (&["search", "", "--corpus", CORPUS], "the query is empty"),
        (&["show", "f00"], "`corrobora runs` lists them"),
    ] {
        site.command(arguments).assert_fails(2, &[advice]);
    }
    site.ask(&Server::prompt(), &["--max-cost", "1"]).assert_fails(2, &["set input_price and output_price"]);
    assert_eq!(site.command(&["runs", "--json"]).text(), "[]\n");
}

#[test]
fn a_wrong_setting_is_named() {
    let site = Site::new();
    for (file, problem) in [
        ("k = 2\nrounds = ", "line 2"),
        ("k = 'two'", "`k`: invalid type"),
        ("modle = 'm'", "unknown field `modle`"),
        ("[reader]\nk = 1", "`reader`: unknown field `k`"),
        ("max_time = 'soon'", "is not a duration"),
    ] {
        site.write("corrobora.toml", file);
        site.command(&["ask", "Why?"]).assert_fails(2, &["corrobora.toml", problem]);
    }
    site.write("corrobora.toml", "");
    site.command(&["ask", "Why?"]).env("CORROBORA_K", "many").assert_fails(2, &["CORROBORA_K"]);
}

#[test]
fn a_server_that_cannot_serve_exits_with_1_and_names_the_setting() {
    let site = Site::new();
    let refusing = |status, message| Server::start(move |_, _| Reaction::Refuse(status, message));
    for (server, flags, setting) in [
        (refusing(404, "model 'scripted' not found"), &[][..], "--model"),
        (refusing(401, "Incorrect API key provided"), &[], "CORROBORA_API_KEY"),
        (Server::hanging_if(|_, _| true), &["--timeout", "100ms"], "--timeout"),
    ] {
        site.ask(&server, flags).assert_fails(1, &[setting, "corrobora resume"]);
    }

    // The socket does not listen, but it is bound so that no other program can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    site.command(&["ask", "Why?", "--corpus", CORPUS, "--model", "m", "--base-url", &url])
        .assert_fails(1, &["--base-url"]);
    assert_eq!(site.command(&["runs"]).json()[0]["status"], "failed");

    let resumed = site.command(&["resume", "last", "--base-url", &Server::prompt().url]).json();
    assert_eq!(resumed["status"], "complete");
}
