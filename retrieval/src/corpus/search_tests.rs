//! Search finds what is there, however it is spelt, and copies count once.

use super::*;

struct Folder {
    _folders: [tempfile::TempDir; 2],
    corpus: Corpus,
}

impl Folder {
    fn new(files: &[(&str, &str)]) -> Self {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = folders[0].path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let corpus = Corpus::open(&[folders[0].path().to_owned()], folders[1].path()).unwrap();
        corpus.refresh(&|_, _| ()).unwrap();
        Self { _folders: folders, corpus }
    }

    /// Returns the results' file names, best first.
    async fn search(&self, query: &str) -> Vec<String> {
        let results = self.corpus.search(&SearchRequest::new(query, 5)).await.unwrap();
        results.iter().map(|result| result.url.rsplit('/').next().unwrap().to_owned()).collect()
    }
}

#[tokio::test]
async fn a_query_finds_its_text_by_name_code_spelling_or_stem() {
    let cases = [
        ("lighthouse", "lighthouse/a.md", "# Notes\n\nThe lamp was changed."),
        ("gannet", "Gannet.md", "# Notes\n\nThe wall was painted."),
        ("ab1234", "b.txt", "Order AB-1234 was sent."),
        ("XY 77", "c.txt", "Flight XY77 was late."),
        ("release 3.1.4", "d.txt", "Release v3.1.4 is the one that mends the long-standing fault."),
        ("F#", "e.txt", "The whole of the old tool was written in F#."),
        ("Ångström", "f.txt", "A\u{30a}ngstro\u{308}m measured it."),
        ("office", "g.txt", "The o\u{fb03}ce shut."),
        ("ISPARTA ırmak", "h.txt", "Isparta Irmak"),
        ("istanbul", "i.txt", "İSTANBUL"),
        ("احمد", "j.txt", "جاء أَحْمَدُ أمس"),
        ("2024", "k.txt", "عام ٢٠٢٤"),
        ("Kind", "l.txt", "Die Lehrerin spricht mit den Kindern über das Wetter und die Schule."),
        ("cheval", "m.txt", "Les chevaux sont dans les champs pendant toute la journée."),
        ("река", "n.txt", "Мост через реку открыли весной."),
        ("ΔΡΟΜΟΣ", "o.txt", "Οι δρόμοι έκλεισαν."),
        ("harbourmaster", "p.txt", "The harbour\u{ad}master left."),
    ];
    let mut files = Vec::from_iter(cases.map(|(_, name, text)| (name, text)));
    files.extend([("x.txt", "Release 4.1.3."), ("y.txt", "Grade F.")]);
    let folder = Folder::new(&files);
    for (query, name, _) in cases {
        assert_eq!(
            folder.search(query).await.first().map(String::as_str),
            name.rsplit('/').next(),
            "{query}"
        );
    }
}

fn paper(count: u32) -> String {
    let mut text = String::new();
    for part in 0..40 {
        let [place, thing] = [
            ["reef", "cove", "spit", "bar", "flat"][part % 5],
            ["rope", "net", "oar", "sail", "keel", "mast", "hull", "pot"][part / 5],
        ];
        text += &format!(
            "At the {place} a {thing} lay where the {place} tide had left that {thing} by the {place}. "
        );
        if part == 20 {
            text += &format!("The colony has {count} nesting gannets. ");
        }
    }
    text
}

#[tokio::test]
async fn copies_take_one_place_and_hide_no_other_figure() {
    let preprint = format!(
        "{} {}",
        "this draft has yet to be reviewed, and is shared as it stands. ".repeat(6),
        paper(412)
    );
    let (original, corrected) = (paper(412), paper(390));
    let mut files = Vec::from_iter(["a.txt", "b.txt", "c.txt", "d.txt"].map(|name| (name, &*original)));
    files.extend([("preprint.txt", &*preprint), ("corrected.txt", &*corrected)]);
    files.push(("other.txt", "A count by boat in a later and much wetter summer found few gannets."));
    let folder = Folder::new(&files);
    let mut found = folder.search("colony nesting gannets").await;
    assert_eq!(found.pop().unwrap(), "other.txt");
    assert!(found.len() == 2 && found.contains(&"corrected.txt".into()), "{found:?}");

    let sketches =
        [&original, &preprint, &paper(1).replace("the", "one")].map(|text| crate::copies::Sketch::of(text));
    let shared =
        |other: usize| sketches[0].bins().filter(|bin| sketches[other].bins().any(|it| it == *bin)).count();
    assert!(shared(1) >= crate::copies::MIN_SHARED_BINS && shared(2) < crate::copies::MIN_SHARED_BINS);
}

#[tokio::test]
async fn short_notes_that_differ_only_in_their_titles_are_no_copies() {
    let folder = Folder::new(&[
        ("Tern.txt", "The plan was approved today."),
        ("Petrel.txt", "The plan was approved today."),
    ]);
    assert_eq!(folder.search("plan approved").await.len(), 2);
}

#[tokio::test]
async fn a_version_that_adds_or_drops_a_negation_is_no_copy() {
    let versions = ["are safe", "are not safe"]
        .map(|words| paper(7).replace("gannets.", &format!("gannets, which {words}.")));
    for order in [[0, 1], [1, 0]] {
        let folder = Folder::new(&[("a.txt", &versions[order[0]]), ("b.txt", &versions[order[1]])]);
        assert_eq!(folder.search("gannets").await.len(), 2);
    }
}

#[tokio::test]
async fn a_file_name_that_repeats_the_title_adds_no_weight() {
    let folder =
        Folder::new(&[("old-mill.md", "# Old Mill\n\nIt is shut."), ("z.md", "# Old Mill\n\nIt is a mill.")]);
    assert_eq!(folder.search("mill").await, ["z.md", "old-mill.md"]);
}
