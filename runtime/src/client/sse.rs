//! Server-sent events, or one JSON body from a server that does not stream.

use serde_json::Value;

#[derive(Default)]
pub(super) struct Events {
    /// Bytes, since reads split lines and characters.
    pending: Vec<u8>,
    is_stream: Option<bool>,
}

impl Events {
    /// The JSON of each `data:` line that this chunk completes.
    pub(super) fn push(&mut self, chunk: &[u8]) -> Vec<Value> {
        self.pending.extend_from_slice(chunk);
        if self.is_stream.is_none() {
            self.is_stream = self.pending.trim_ascii_start().first().map(|first| !b"{[".contains(first));
        }
        let last_break =
            chunk.iter().rposition(|&byte| byte == b'\n').filter(|_| self.is_stream == Some(true));
        let Some(last_break) = last_break else { return Vec::new() };
        let rest = self.pending.split_off(self.pending.len() - chunk.len() + last_break);
        data_lines(&std::mem::replace(&mut self.pending, rest))
    }

    pub(super) fn finish(self) -> Vec<Value> {
        match self.is_stream {
            Some(false) => serde_json::from_slice(&self.pending).into_iter().collect(),
            _ => data_lines(&self.pending),
        }
    }
}

fn data_lines(bytes: &[u8]) -> Vec<Value> {
    // llama.cpp has sent late failures on `error:` lines.
    let event = |line: &[u8]| match line.strip_prefix(b"error:") {
        Some(error) => Some(serde_json::json!({"error": serde_json::from_slice::<Value>(error).ok()?})),
        None => serde_json::from_slice(line.strip_prefix(b"data:")?).ok(),
    };
    bytes.split(|&byte| byte == b'\n').filter_map(event).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn events_survive_being_split_at_any_byte() {
        let stream =
            ": alive\r\n\r\nevent: x\r\ndata: {\"t\":\"Cầu\"}\r\n\r\ndata:{\"t\":2}\n\ndata: [DONE]\n\n";
        for size in 1..stream.len() {
            let mut events = Events::default();
            let mut seen: Vec<Value> =
                stream.as_bytes().chunks(size).flat_map(|chunk| events.push(chunk)).collect();
            seen.extend(events.finish());
            assert_eq!(seen, [json!({"t": "Cầu"}), json!({"t": 2})]);
        }
    }
}
