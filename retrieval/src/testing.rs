//! A scripted site on the loopback, and small documents, for tests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Response, Uri};
use serde_json::Value;

/// A request, as the site saw it.
#[derive(Clone, Debug)]
pub struct Call {
    pub path: String,
    pub parameters: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Value,
    /// How many requests for this path came before this one.
    pub repeat: usize,
}

#[derive(Clone)]
pub struct Answer {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
    latency: Duration,
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), latency: Duration::ZERO }
    }

    pub fn json(body: Value) -> Self {
        Self::new(200, body.to_string()).header("content-type", "application/json")
    }

    /// Makes a page whose article has this text, between a menu and a footer.
    pub fn page(title: &str, text: &str) -> Self {
        let paragraphs = text.replace("\n\n", "</p>\n<p>");
        let html = format!(
            "<!DOCTYPE html><html><head><title>{title}</title><script>track()</script></head><body>\
             <nav><a href='/'>Home</a> <a href='/shop'>Shop</a></nav><article><p>{paragraphs}</p></article>\
             <footer>All rights reserved</footer></body></html>"
        );
        Self::new(200, html).header("content-type", "text/html")
    }

    pub fn redirect(to: &str) -> Self {
        Self::new(302, "").header("location", to)
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub fn after(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }
}

pub struct Loopback {
    /// The site's URL, with no trailing slash.
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Loopback {
    /// Serves on a thread of its own, so that tests may block.
    pub fn start(answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let answer = Arc::new(answer);
        let log = calls.clone();
        let app = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let query = uri.query().unwrap_or_default().as_bytes();
            let call = {
                let mut log = log.lock().unwrap();
                let call = Call {
                    path: uri.path().to_owned(),
                    parameters: url::form_urlencoded::parse(query).into_owned().collect(),
                    headers,
                    body: serde_json::from_slice(&body).unwrap_or_default(),
                    repeat: log.iter().filter(|call| call.path == uri.path()).count(),
                };
                log.push(call.clone());
                call
            };
            let Answer { status, headers, body, latency } = answer(&call);
            tokio::time::sleep(latency).await;
            let mut head = Response::builder().status(status);
            for (name, value) in headers {
                head = head.header(name, value);
            }
            head.body(axum::body::Body::from(body)).unwrap()
        });
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app).await
            })
        });
        Self { url, calls }
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.path).collect()
    }
}

/// Makes a PDF in ten-point Helvetica. Each page lists its text with x and y, in the order of drawing.
pub fn pdf(pages: &[&[(u32, u32, &str)]]) -> Vec<u8> {
    pdf_with_metadata(pages, None)
}

/// Makes a [`pdf`] that may have a packet of XMP metadata.
pub(crate) fn pdf_with_metadata(pages: &[&[(u32, u32, &str)]], xmp: Option<&str>) -> Vec<u8> {
    let kids: Vec<String> = (0..pages.len()).map(|page| format!("{} 0 R", 4 + 2 * page)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{}] /Count {} >>", kids.join(" "), pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    for page in pages {
        let drawn: Vec<String> =
            page.iter().map(|(x, y, text)| format!("BT /F 10 Tf {x} {y} Td ({text}) Tj ET")).collect();
        let drawn = drawn.join("\n");
        let contents = objects.len() + 2;
        objects.push(format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F 3 0 R >> >> /Contents {contents} 0 R >>"
        ));
        objects.push(format!("<< /Length {} >>\nstream\n{drawn}\nendstream", drawn.len()));
    }
    if let Some(xmp) = xmp {
        objects.push(format!("<< /Type /Metadata /Length {} >>\nstream\n{xmp}\nendstream", xmp.len()));
        objects[0] = format!("<< /Type /Catalog /Pages 2 0 R /Metadata {} 0 R >>", objects.len());
    }
    let mut file = "%PDF-1.4\n".to_owned();
    let mut table = "0000000000 65535 f \n".to_owned();
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let size = objects.len() + 1;
    let trailer = format!("trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", file.len());
    format!("{file}xref\n0 {size}\n{table}{trailer}").into()
}
