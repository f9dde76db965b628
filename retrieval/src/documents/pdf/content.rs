//! Follows the instructions that draw a page, and records each glyph, shape and picture in the order of drawing.

use std::collections::HashMap;
use std::rc::Rc;

use pdf_oxide::content::{Matrix, Operator, parse_content_stream};
use pdf_oxide::fonts::FontInfo;
use pdf_oxide::object::{Object, ObjectRef};
use pdf_oxide::optional_content::{annotation_is_excluded, resolve_and_check_ocg_excluded};

use super::drawing::{Drawing, Image, MAX_GLYPHS, Shape};
use super::file::{self, File};
use super::fonts::{Font, clean_text};
use super::geometry::Rect;
use super::paint::{Paint, Path};
use super::typesetter::{TextStyle, Typesetter};

const MAX_FORM_DEPTH: usize = 16;
const MAX_SAVED_STATES: usize = 4096;
/// `pdf_oxide` stops at this many instructions of one stream.
const MAX_STREAM_OPERATORS: usize = 1_000_000;
/// This holds for one page, with all the forms that it draws.
const MAX_OPERATORS: usize = 5_000_000;

const LETTER: Rect = Rect { left: 0.0, bottom: 0.0, right: 612.0, top: 792.0 };

/// The fonts of a file that have been loaded so far.
pub(super) type Fonts = HashMap<ObjectRef, Option<Rc<Font>>>;

#[derive(Clone)]
struct State {
    paint: Paint,
    style: TextStyle,
}

/// A marked stretch of content.
struct Mark {
    first_glyph: usize,
    actual_text: Option<String>,
    is_hidden: bool,
}

struct Form {
    operators: Vec<Operator>,
    resources: Option<Resources>,
}

/// Each kind of resource is looked up once, since `pdf_oxide` copies an object whenever it is asked for.
struct Resources {
    all: Object,
    fonts: Option<Object>,
    objects: Option<Object>,
    states: Option<Object>,
    colour_spaces: Option<Object>,
}

struct Reader<'a> {
    file: &'a File,
    fonts: &'a mut Fonts,
    forms: HashMap<ObjectRef, Option<Rc<Form>>>,
    drawing: Drawing,
    operators: usize,
}

pub(super) fn read(file: &File, fonts: &mut Fonts, index: usize) -> pdf_oxide::Result<Drawing> {
    let page = file.document.get_page(index)?;
    let bounds = file.document.get_page_visible_box(index);
    let bounds = bounds.ok().map(|(left, bottom, right, top)| Rect::around([(left, bottom), (right, top)]));
    let bounds = bounds.filter(|bounds| bounds.area() > 0.0).unwrap_or(LETTER);
    let operators = parse_content_stream(&file.document.get_page_content_data(index)?)?;
    let resources = Resources::new(file, file.get(&page, "Resources").unwrap_or(Object::Null));
    let drawing = Drawing { bounds, ..Drawing::default() };
    let mut reader = Reader { file, fonts, forms: HashMap::new(), drawing, operators: 0 };
    reader.run(&operators, &resources, State { paint: Paint::new(bounds), style: TextStyle::default() }, 0);
    Ok(reader.drawing)
}

impl Resources {
    fn new(file: &File, all: Object) -> Self {
        let [fonts, objects, states, colour_spaces] =
            ["Font", "XObject", "ExtGState", "ColorSpace"].map(|kind| file.get(&all, kind));
        Self { all, fonts, objects, states, colour_spaces }
    }
}

fn named<'a>(resources: &'a Option<Object>, name: &str) -> Option<&'a Object> {
    resources.as_ref()?.as_dict()?.get(name)
}

impl Reader<'_> {
    fn run(&mut self, operators: &[Operator], resources: &Resources, mut state: State, depth: usize) {
        self.drawing.is_incomplete |= operators.len() >= MAX_STREAM_OPERATORS;
        let mut saved = Vec::new();
        let mut marks = Vec::<Mark>::new();
        let mut path = Path::default();
        let mut typesetter = Typesetter::new();
        let mut direct_fonts = HashMap::new();
        for operator in operators {
            self.operators += 1;
            if self.operators > MAX_OPERATORS || self.drawing.glyphs.len() > MAX_GLYPHS {
                self.drawing.is_incomplete = true;
                return;
            }
            let is_hidden = marks.last().is_some_and(|mark| mark.is_hidden);
            match operator {
                Operator::SaveState if saved.len() < MAX_SAVED_STATES => saved.push(state.clone()),
                Operator::RestoreState => state = saved.pop().unwrap_or(state),
                Operator::Tf { font, size } => {
                    let load = || named(&resources.fonts, font).and_then(|font| self.font(font));
                    state.style.font = direct_fonts.entry(font).or_insert_with(load).clone();
                    state.style.size = *size;
                }
                Operator::SetExtGState { dict_name } => {
                    if let Some(settings) =
                        named(&resources.states, dict_name).and_then(|it| self.file.resolve(it))
                    {
                        state.paint.set_transparency(self.file, &settings);
                    }
                }
                Operator::SetFillColorSpace { name } => {
                    state.paint.set_colour_space(self.file, name, named(&resources.colour_spaces, name));
                }
                Operator::BeginMarkedContent { .. } => {
                    marks.push(Mark { first_glyph: 0, actual_text: None, is_hidden });
                }
                Operator::BeginMarkedContentDict { tag, properties } => {
                    let File { document, hidden_layers, .. } = self.file;
                    let all = Some(&resources.all);
                    let is_off = tag == "OC"
                        && !hidden_layers.is_empty()
                        && resolve_and_check_ocg_excluded(properties, all, Some(document), hidden_layers);
                    let actual_text = self.file.get(properties, "ActualText").as_ref().and_then(file::text);
                    let first_glyph = self.drawing.glyphs.len();
                    marks.push(Mark { first_glyph, actual_text, is_hidden: is_hidden || is_off });
                }
                Operator::EndMarkedContent => {
                    if let Some(Mark { first_glyph, actual_text: Some(text), .. }) = marks.pop() {
                        self.replace_glyphs(first_glyph, &text);
                    }
                }
                Operator::Do { name } if !is_hidden => {
                    if let Some(reference) = named(&resources.objects, name) {
                        self.draw_object(reference, resources, &state, depth);
                    }
                }
                Operator::InlineImage { .. } if !is_hidden => self.draw_image(Object::Null, &state),
                _ => {
                    let mut unseen = Drawing::default();
                    let drawing = if is_hidden { &mut unseen } else { &mut self.drawing };
                    typesetter.apply(operator, &mut state.style, &state.paint, drawing);
                    state.paint.apply(operator, &mut path, drawing);
                }
            }
        }
    }

    fn font(&mut self, font: &Object) -> Option<Rc<Font>> {
        let file = self.file;
        let load =
            || Some(Rc::new(Font::new(FontInfo::from_dict(&file.resolve(font)?, &file.document).ok()?)));
        match font.as_reference() {
            Some(id) => self.fonts.entry(id).or_insert_with(load).clone(),
            None => load(),
        }
    }

    /// Gives the glyphs from `first` on the text that the file says they stand for, if they are on one line.
    fn replace_glyphs(&mut self, first: usize, text: &str) {
        let Some([glyph, rest @ ..]) = self.drawing.glyphs.get_mut(first..) else { return };
        if rest.iter().all(|other| (other.baseline - glyph.baseline).abs() < 0.7 * glyph.size) {
            glyph.text = clean_text(text).into();
            for other in rest {
                glyph.left = glyph.left.min(other.left);
                glyph.right = glyph.right.max(other.right);
                other.text = "".into();
            }
        }
    }

    fn draw_image(&mut self, reference: Object, state: &State) {
        let Paint { matrix, clip, .. } = state.paint;
        let order = self.drawing.glyphs.len();
        self.drawing.shapes.push(Shape {
            area: Rect::UNIT.mapped(&matrix).within(clip),
            colour: None,
            order,
        });
        self.drawing.images.push(Image { reference, matrix, order });
    }

    fn draw_object(&mut self, reference: &Object, resources: &Resources, state: &State, depth: usize) {
        let file = self.file;
        let Some((object, id)) = file.resolve(reference).zip(reference.as_reference()) else { return };
        let layer = object.as_dict().and_then(|object| object.get("OC"));
        if layer.is_some_and(|layer| annotation_is_excluded(layer, &file.document, &file.hidden_layers)) {
            return;
        }
        if file.name(&object, "Subtype").as_deref() == Some("Image") {
            return self.draw_image(reference.clone(), state);
        }
        let load = || {
            let operators = parse_content_stream(&file.data(reference)?).ok()?;
            let resources = file.get(&object, "Resources").map(|all| Resources::new(file, all));
            Some(Rc::new(Form { operators, resources }))
        };
        let Some(form) = self.forms.entry(id).or_insert_with(load).clone().filter(|_| depth < MAX_FORM_DEPTH)
        else {
            self.drawing.is_incomplete = true;
            return;
        };
        let mut state = state.clone();
        state.paint.enter_form();
        if let [a, b, c, d, e, f] = file.numbers(&object, "Matrix")[..] {
            state.paint.matrix = Matrix { a, b, c, d, e, f }.multiply(&state.paint.matrix);
        }
        if let Some(bounds) = file.rect(&object, "BBox") {
            state.paint.clip = state.paint.clip.within(bounds.mapped(&state.paint.matrix));
        }
        // Drawing a form costs far more than one instruction, even if it is empty.
        self.operators += 10;
        self.run(&form.operators, form.resources.as_ref().unwrap_or(resources), state, depth + 1);
    }
}
