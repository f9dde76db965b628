use crate::documents::tests::{location_of, read, records};
use crate::testing::pdf;

const HEADERS: &str = "From: Ada Keel <ada@example.org>\nTo: tom@example.org\nSubject: =?utf-8?q?Caf=C3=A9?=\n\
    Date: Mon, 03 Mar 2025 23:00:00 -0800\nMIME-Version: 1.0\n";

fn multipart(kind: &str, parts: &[&str]) -> String {
    let parts = String::from_iter(parts.iter().map(|part| format!("--{kind}\n{part}\n")));
    format!("Content-Type: multipart/{kind}; boundary={kind}\n\n{parts}--{kind}--\n")
}

fn attachment(name: &str, bytes: &[u8]) -> String {
    let encoded = String::from_iter(bytes.iter().map(|byte| format!("={byte:02X}=\n")));
    format!(
        "Content-Type: application/octet-stream\nContent-Disposition: attachment; filename=\"{name}\"\n\
         Content-Transfer-Encoding: quoted-printable\n\n{encoded}"
    )
}

#[test]
fn a_mail_gives_its_headers_and_one_form_of_its_text() {
    let forms =
        ["Content-Type: text/plain\n\nIt is 400 250.", "Content-Type: text/html\n\n<p>It is <s>400</s> 250."];
    let mail = read("1741.M2P3", format!("{HEADERS}{}", multipart("alternative", &forms))).unwrap();
    let headers =
        "From: Ada Keel <ada@example.org>\n\nTo: tom@example.org\n\nDate: Mon, 03 Mar 2025 23:00:00 -0800";
    assert_eq!(mail.text, format!("{headers}\n\nSubject: Café\n\nIt is 250."));
    assert_eq!((&*mail.title, mail.published.as_deref(), mail.caveat), ("Café", Some("2025-03-03"), None));

    let unlabelled = [HEADERS.as_bytes(), b"\nLe caf\xe9 est ferm\xe9 \xe0 midi."].concat();
    assert!(read("a.eml", unlabelled).unwrap().text.ends_with("Le café est fermé à midi."));
    let legacy = b"Subject: Le caf\xe9\nContent-Type: text/plain; charset=latin1\n\nOui.";
    assert_eq!(read("a.eml", legacy).unwrap().title, "Le café");
    assert_eq!(read("a.eml", format!("{HEADERS}\nOui.").replace('\n', "\r")).unwrap().title, "Café");
    let memo = "From: Ada\nTo: Tom\nRoom: 4\n\nIt rained.";
    assert_eq!(read("memo.txt", memo).unwrap().text, memo);
}

#[test]
fn attachments_are_read_and_located_or_else_named() {
    let parts = [
        "Content-Type: text/plain\n\nSee these.",
        &attachment("lease.pdf", &pdf(&[&[(72, 700, "A cover.")], &[(72, 700, "The rent is 900.")]])),
        &attachment("piers.csv", b"Pier,Berths\nHolm,4"),
        &attachment("photo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01"),
        &attachment("passwords.txt", b"opensesame"),
        "Content-Type: message/rfc822\n\nSubject: Earlier\n\nIt was 800.",
    ];
    let mail = read("a.eml", format!("{HEADERS}{}", multipart("mixed", &parts))).unwrap();
    assert_eq!(location_of(&mail, "See these."), "");
    assert_eq!(location_of(&mail, "The rent is 900."), "attachment “lease.pdf”, p. 2");
    assert_eq!(location_of(&mail, "Pier: Holm; Berths: 4"), "attachment “piers.csv”, row 2");
    assert_eq!(location_of(&mail, "It was 800."), "attachment “Earlier”");
    assert!(!mail.text.contains("opensesame"));
    let caveat = "its attachment “photo.png” was not read: it is an image; \
        its attachment “passwords.txt” was not read: it looks like a file of keys or passwords";
    assert_eq!(mail.caveat.unwrap(), caveat);
}

#[test]
fn mails_within_mails_are_read_only_so_deep() {
    let nested = "Subject: Fwd\nContent-Type: message/rfc822\n\n".repeat(100);
    let mail = read("a.eml", format!("{nested}Subject: First\n\nIt rained.")).unwrap();
    assert_eq!(mail.text.matches("Subject: Fwd").count(), 9);
    assert!(mail.caveat.unwrap().ends_with("mails are attached to mails more than 8 deep"));
    assert_eq!(read("a.eml", nested.repeat(100)).unwrap_err(), "it holds more than 5000 mails");
}

#[test]
fn each_message_of_a_mailbox_is_a_document() {
    let separator = "From ada@example.org Mon Mar  3 09:00:00 2025";
    let mailbox = format!(
        "{separator}\nSubject: One\n\n>From Holm we sailed.\n\nFrom there we rowed.\n\n{separator}\nSubject: Two\n\nWe landed.\n"
    );
    let expected = [
        "One|file:///Inbox?message=1|Subject: One\n\nFrom Holm we sailed.\n\nFrom there we rowed.",
        "Two|file:///Inbox?message=2|Subject: Two\n\nWe landed.",
    ];
    assert_eq!(records("Inbox", mailbox), expected);
}

#[test]
fn a_saved_page_is_read_as_a_page_with_its_style_sheets() {
    let page = "Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\nContent-Location: https://example.org/\n\n\
        <title>Fares</title><p>It costs <span class=3Dold>400</span> 2=\n50 =E2=82=AC.";
    let parts = multipart("related", &[page, "Content-Type: text/css\n\n.old { display: none }"]);
    let headers = "From: <Saved by Blink>\nDate: Mon, 03 Mar 2025 09:00:00 -0000\nMIME-Version: 1.0";
    let saved = read("a.mhtml", format!("{headers}\n{parts}")).unwrap();
    assert_eq!((&*saved.title, &*saved.text, saved.published), ("Fares", "It costs 250 €.", None));
}
