//! Safetensors files. They are read a piece at a time so that loading takes little spare memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use half::f16;
use safetensors::tensor::{Dtype, Metadata, SafeTensorError, TensorInfo, TensorView};

use crate::LoadError;
use crate::config::Config;
use crate::folder::{shard_names, unusable};

pub(crate) const SINGLE_FILE: &str = "model.safetensors";
pub(crate) const SHARD_INDEX: &str = "model.safetensors.index.json";
const EMBEDDING_WEIGHT: &str = "model.embed_tokens.weight";
const HEAD_WEIGHT: &str = "lm_head.weight";

/// A source of named tensors that a model is loaded from.
pub(crate) trait TensorSource: Sync {
    fn has(&self, name: &str) -> bool;
    /// Reads a range of the tensor's first dimension, as f32.
    fn read(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, LoadError>;
}

pub(crate) struct Weights {
    folder: PathBuf,
    tensors: HashMap<String, Location>,
}

struct Location {
    file: PathBuf,
    data_start: u64,
    info: TensorInfo,
}

pub(crate) fn file_names(folder: &Path) -> Result<Vec<String>, LoadError> {
    let is_sharded = !folder.join(SINGLE_FILE).exists() && folder.join(SHARD_INDEX).exists();
    if is_sharded { shard_names(&folder.join(SHARD_INDEX)) } else { Ok(vec![SINGLE_FILE.to_owned()]) }
}

impl Weights {
    /// A model with tied embeddings may keep them under either of their names.
    pub fn open(folder: &Path, config: &Config) -> Result<Self, LoadError> {
        let mut weights = Self::of_files(folder, &file_names(folder)?)?;
        if config.tie_word_embeddings
            && !weights.has(EMBEDDING_WEIGHT)
            && let Some(head) = weights.tensors.remove(HEAD_WEIGHT)
        {
            weights.tensors.insert(EMBEDDING_WEIGHT.into(), head);
        }
        Ok(weights)
    }

    /// Whether there is an `lm_head` that differs from the embeddings. `transformers` then unties the two.
    pub fn has_own_head(&self, config: &Config) -> Result<bool, LoadError> {
        const ROWS_AT_ONCE: usize = 4096;
        if !self.has(HEAD_WEIGHT) {
            return Ok(false);
        }
        let shape = [config.vocab_size, config.hidden_size];
        for start in (0..config.vocab_size).step_by(ROWS_AT_ONCE) {
            let rows = start..config.vocab_size.min(start + ROWS_AT_ONCE);
            if self.read(HEAD_WEIGHT, &shape, rows.clone())? != self.read(EMBEDDING_WEIGHT, &shape, rows)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn of_files(folder: &Path, names: &[String]) -> Result<Self, LoadError> {
        let mut tensors = HashMap::new();
        for file in names.iter().map(|name| folder.join(name)) {
            let (data_start, metadata) = read_header(&file).map_err(|problem| unusable(&file, problem))?;
            for (name, info) in metadata.tensors() {
                // `torch.compile` wraps a module under this name.
                let name = name.replace("_orig_mod.", "");
                tensors.insert(name, Location { file: file.clone(), data_start, info: info.clone() });
            }
        }
        Ok(Self { folder: folder.to_owned(), tensors })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.tensors.get(name)?.info.shape)
    }
}

impl TensorSource for Weights {
    fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    fn read(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, LoadError> {
        let location = self.tensors.get(name);
        let Location { file, data_start, info } =
            location.ok_or_else(|| unusable(&self.folder, format_args!("its weights lack `{name}`")))?;
        if info.shape != shape {
            let problem = format!("`{name}` is {:?}, but config.json implies {shape:?}", info.shape);
            return Err(unusable(file, problem));
        }
        let (start, end) = info.data_offsets;
        let row_bytes = (end - start) / shape[0];
        let mut bytes = vec![0; rows.len() * row_bytes];
        File::open(file)
            .and_then(|mut opened| {
                opened.seek(SeekFrom::Start(data_start + (start + rows.start * row_bytes) as u64))?;
                opened.read_exact(&mut bytes)
            })
            .map_err(|error| unusable(file, error))?;
        let pairs = || bytes.as_chunks::<2>().0.iter().copied();
        match info.dtype {
            Dtype::BF16 => Ok(pairs().map(|[low, high]| f32::from_le_bytes([0, 0, low, high])).collect()),
            Dtype::F16 => Ok(pairs().map(|pair| f16::from_le_bytes(pair).into()).collect()),
            Dtype::F32 => Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()),
            other => Err(unusable(file, format!("`{name}` is {other:?}; only BF16, F16 and F32 are read"))),
        }
    }
}

/// Writes tensors in f32. Each is given as its name, shape and values.
pub(crate) fn write<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (&'a str, &'a [usize], &'a [f32])>,
) -> std::io::Result<()> {
    let view = |(name, shape, values): (&'a str, &'a [usize], &'a [f32])| {
        Ok((name, TensorView::new(Dtype::F32, shape.to_vec(), bytemuck::cast_slice(values))?))
    };
    let views: Result<Vec<_>, SafeTensorError> = tensors.into_iter().map(view).collect();
    // `transformers` refuses a file that does not say this.
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    views
        .and_then(|views| safetensors::serialize_to_file(views, Some(metadata), path))
        .map_err(std::io::Error::other)
}

fn read_header(path: &Path) -> Result<(u64, Metadata), Box<dyn std::error::Error>> {
    const DAMAGED: &str = "it is damaged or incomplete; delete it and download it again";
    const MAX_HEADER_BYTES: u64 = 100 << 20;
    let mut file = File::open(path)?;
    let file_length = file.metadata()?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(|_| DAMAGED)?;
    let length = u64::from_le_bytes(length);
    if length > file_length.min(MAX_HEADER_BYTES) {
        return Err(DAMAGED.into());
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header).map_err(|_| DAMAGED)?;
    let metadata: Metadata = serde_json::from_slice(&header).map_err(|_| DAMAGED)?;
    if 8 + length + metadata.data_len() as u64 > file_length {
        return Err(DAMAGED.into());
    }
    Ok((8 + length, metadata))
}
