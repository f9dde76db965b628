//! Writes out the numbers that a browser gives to the items of ordered lists.

use dom_query::{Document as Dom, NodeRef};

use super::edit::{ENTRY, first_text};
use super::notes;

#[rustfmt::skip]
const ROMAN: [(i64, &str); 13] = [
    (1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l"), (40, "xl"), (10, "x"),
    (9, "ix"), (5, "v"), (4, "iv"), (1, "i"),
];
/// The values of `list-style-type`, each with the `type` attribute that means the same.
#[rustfmt::skip]
const STYLES: [(&str, &str); 8] = [
    ("lower-alpha", "a"), ("lower-latin", "a"), ("upper-alpha", "A"), ("upper-latin", "A"), ("lower-roman", "i"),
    ("upper-roman", "I"), ("none", ""), ("disc", ""),
];

pub(super) fn write_numbers(page: &Dom) {
    // Inner lists come first, so that an item that opens with one has its own number in front.
    for list in page.select("ol").nodes().iter().rev() {
        let mut items = list.element_children();
        items.retain(|item| item.has_name("li"));
        let (first, step) = if list.has_attr("reversed") { (items.len() as i64, -1) } else { (1, 1) };
        let mut next = integer(list, "start").unwrap_or(first);
        let list_style = style_of(list).unwrap_or_else(|| "1".into());
        for item in items {
            let number = integer(&item, "value").unwrap_or(next);
            next = number + step;
            let style = style_of(&item).unwrap_or_else(|| list_style.clone());
            let Some(first) = first_text(&item).filter(|_| !style.is_empty()) else { continue };
            let text = first.text();
            let text = text.trim_start();
            let label = format!("{}. ", numeral(number, &style));
            if !text.starts_with(&label) && !text.starts_with(notes::OPENING) {
                first.set_text(format!("{label}{text}"));
                item.set_attr(ENTRY, "");
            }
        }
    }
}

fn integer(element: &NodeRef, attribute: &str) -> Option<i64> {
    element.attr(attribute)?.trim().parse::<i32>().ok().map(i64::from)
}

/// The style is empty if the items show no numbers.
fn style_of(element: &NodeRef) -> Option<String> {
    let css = element.attr("style").unwrap_or_default();
    let declared = css.split(';').find(|declaration| declaration.trim_start().starts_with("list-style"));
    let named = declared.and_then(|declared| STYLES.iter().find(|(name, _)| declared.contains(name)));
    named.map(|(_, style)| style.to_string()).or_else(|| Some(element.attr("type")?.into()))
}

fn numeral(mut number: i64, style: &str) -> String {
    let mut written = String::new();
    match style {
        "a" | "A" if number > 0 => {
            while number > 0 {
                written.insert(0, char::from(b'a' + ((number - 1) % 26) as u8));
                number = (number - 1) / 26;
            }
        }
        "i" | "I" if (1..4000).contains(&number) => {
            for (value, letters) in ROMAN {
                written += &letters.repeat((number / value) as usize);
                number %= value;
            }
        }
        _ => written = number.to_string(),
    }
    if matches!(style, "A" | "I") { written.to_uppercase() } else { written }
}
