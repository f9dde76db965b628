//! A key reaches its own service and nothing else, and is never stored.

use corrobora_agents::testing::TOPIC_QUESTION;
use corrobora_retrieval::testing::{Answer, Loopback};
use serde_json::json;

use crate::server::Server;
use crate::site::{CORPUS, Finish, Site, WithFlags, assert_contains, passage_server, site_and_server};

const KEY: &str = "opensesame7f3a9c01";

#[test]
fn a_corpus_skips_and_names_files_of_credentials() {
    let (site, model) = site_and_server();
    let about = format!("The wall of topic7 has the key {KEY}.");
    site.write("notes/wall.txt", "The wall of topic7 was measured.");
    site.write("notes/id_rsa", &about);
    site.write("notes/prod.env", &about);
    site.write("notes/credentials.json", &json!([{"text": about}]).to_string());
    site.write("notes/settings.txt", &format!("wall = topic7\napi_token = {KEY}"));
    site.write(".cloud/account", &about);
    std::os::unix::fs::symlink(site.path(".cloud/account"), site.path("notes/link.txt")).unwrap();
    std::os::unix::fs::symlink(site.path(".cloud"), site.path("notes/folder")).unwrap();

    let outcome = site.command(&["ask", TOPIC_QUESTION, "--corpus", "notes"]).with_model(&model).json();
    assert!(model.calls().iter().all(|call| !call.body.to_string().contains(KEY)));
    assert_eq!(outcome["graph"]["evidence"][0]["title"], "wall");
    for name in ["id_rsa", "prod.env", "credentials.json", "settings.txt", "link.txt", "folder"] {
        assert!(outcome["warnings"].to_string().contains(&format!("notes/{name}: it ")), "{name}");
    }
}

#[test]
fn an_mcp_command_gets_only_the_variables_that_it_is_given() {
    let site = Site::new();
    let service = "search = 'mcp'\n[services.mcp]\ncommand = ['sh', '-c', 'env > seen']";
    site.write("shelf.toml", &format!("{service}\nkey_variable = 'SHELF_KEY'"));
    let seen = || {
        let mut command = site.command(&["search", "mills", "--config", "shelf.toml", "--cache", "off"]);
        let others = ["CORROBORA_API_KEY", "OPENAI_API_KEY", "SERPER_API_KEY", "HF_TOKEN", "ODDLY_NAMED"];
        command.envs(others.map(|name| (name, KEY))).env("SHELF_KEY", "own").env("SHELF", "B").run();
        site.read("seen")
    };
    assert!(!seen().contains(KEY) && seen().contains("SHELF_KEY=own") && seen().contains("PATH="));
    site.write("shelf.toml", &format!("{service}\nenv = ['SHELF']"));
    assert!(seen().contains("SHELF=B") && !seen().contains("SHELF_KEY"));
}

#[test]
fn a_key_in_a_services_command_address_or_arguments_is_not_stored() {
    let (site, model) = site_and_server();
    let echoing = Loopback::start(|call| Answer::new(400, format!("no such path: {}", call.path)));
    site.write("server.sh", "echo \"$2 was refused\" >&2");
    site.write("questions.jsonl", &json!({"question": TOPIC_QUESTION, "answer": "the wall"}).to_string());
    let table =
        format!("[services.shelf]\nkind = 'mcp'\ncommand = ['true']\narguments = {{ token = '{KEY}' }}");
    site.write("shelf.toml", &table);
    let command = format!("mcp=sh server.sh --api-key {KEY}");
    let address = format!("mcp={}/{KEY}/mcp", echoing.url);
    for (service, out) in [(&*command, "out/a"), (&address, "out/b"), ("shelf", "out/c")] {
        let flags = ["--search", service, "--config", "shelf.toml", "--cache", "on"];
        site.command(&["eval", "questions.jsonl", "--out", out]).with_model(&model).args(flags).run();
        site.command(&["ask", TOPIC_QUESTION]).with_model(&model).args(flags).run();
        let leaks = [site.files_with("home", KEY), site.files_with(out, KEY)].concat();
        assert!(leaks.is_empty(), "{leaks:?}");
        site.command(&["resume", "last"]).assert_fails(2, &["was not stored"]);
    }
}

#[cfg(feature = "train")]
#[test]
fn a_trainings_folder_holds_no_key() {
    let site = crate::stored::site_with_tiny_model();
    let search_server = passage_server(|_| "The wall was measured.".into());
    let service = format!("search-r1={}/{KEY}", search_server.url);
    site.train("new", &["--steps", "0", "--search", &service]).json();
    assert!(site.path("new/corrobora.toml").exists() && site.files_with("new", KEY).is_empty());
}

#[test]
fn an_mcp_server_on_this_machine_is_not_reached_through_the_proxy() {
    let refusing = || Loopback::start(|_| Answer::new(401, ""));
    let site = Site::new();
    let server = refusing();
    let proxy = refusing();
    let service = format!("mcp={}", server.at("/mcp"));
    let mut command = site.command(&["search", "mills", "--cache", "off", "--search", &service]);
    command.env("HTTP_PROXY", &proxy.url).env("http_proxy", &proxy.url);
    command.env_remove("NO_PROXY").env_remove("no_proxy").run();
    assert!(proxy.calls().is_empty() && !server.calls().is_empty());
}

#[test]
fn cached_results_belong_to_the_key_that_fetched_them() {
    let site = Site::new();
    let search_server =
        passage_server(|call| format!("For {}.", call.headers["authorization"].to_str().unwrap()));
    let table = format!("[services.search-r1]\nurl = '{}'\nkey_variable = 'SHELF_KEY'", search_server.url);
    site.write("shelf.toml", &format!("search = 'search-r1'\n{table}"));
    let search = |query, mode, key| {
        let mut command = site.command(&["search", query, "--config", "shelf.toml", "--cache", mode]);
        command.env("SHELF_KEY", key).json()[0]["text"].take()
    };
    for mode in ["on", "keep"] {
        let before = search_server.calls().len();
        for key in ["ada", "tom", "ada", "tom"] {
            assert_eq!(search(mode, mode, key), format!("For Bearer {key}."));
        }
        assert_eq!(search_server.calls().len() - before, 2);
    }
    assert_eq!(search("keep", "frozen", ""), "For Bearer ada.");
}

#[cfg(feature = "local")]
#[test]
fn the_general_key_does_not_go_to_a_second_judge() {
    let (site, first) = site_and_server();
    let second = Server::prompt();
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", "keys::two_handles_with_a_judge_each", "--ignored", "--nocapture"])
        .current_dir(site.path("."));
    test.env("CORROBORA_API_KEY", KEY).env("JUDGES", format!("{} {}", first.url, second.url));
    // A filter that matches no test would also succeed.
    assert_contains(&test.text(), &[" 1 passed"]);
    assert!(second.calls().is_empty());
}

#[cfg(feature = "local")]
#[tokio::test]
#[ignore = "the test above runs it, in a process that has the key"]
async fn two_handles_with_a_judge_each() {
    use corrobora::{Corrobora, ModelOptions};

    let embedded =
        ModelOptions::default().model(concat!(env!("CARGO_MANIFEST_DIR"), "/policy/testdata/llama"));
    let builder = Corrobora::builder().home("home").corpus(CORPUS).check_citations(true).max_tokens(1);
    let host = builder.every_role(embedded).build().await.unwrap();
    let mut refusals = Vec::new();
    for url in std::env::var("JUDGES").unwrap().split(' ') {
        let handle = host.with(|it| it.judge(ModelOptions::default().model("judge").base_url(url))).unwrap();
        let result = handle.ask(TOPIC_QUESTION).await;
        refusals.push(result.is_err_and(|error| error.to_string().contains("several servers")));
    }
    assert_eq!(refusals, [false, true]);
}
