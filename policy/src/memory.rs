//! Which pages hold a sequence's keys and values. Sequences that open alike share pages.

use std::sync::{Arc, Mutex};

use corrobora_runtime::lock;

pub(crate) const PAGE_TOKENS: usize = crate::kernel::SIDE;

/// Hands out the numbers of pages, and takes each back when nothing refers to it.
#[derive(Default)]
pub(crate) struct Pool {
    made: usize,
    free: Arc<Mutex<Vec<usize>>>,
}

struct Lease {
    page: usize,
    free: Arc<Mutex<Vec<usize>>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.free).push(self.page);
    }
}

impl Pool {
    pub fn made(&self) -> usize {
        self.made
    }

    pub fn in_use(&self) -> usize {
        self.made - lock(&self.free).len()
    }

    fn lease(&mut self) -> Arc<Lease> {
        let page = lock(&self.free).pop().unwrap_or(self.made);
        self.made = self.made.max(page + 1);
        Arc::new(Lease { page, free: self.free.clone() })
    }
}

/// A clone shares every page.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    pages: Vec<Arc<Lease>>,
    len: usize,
}

impl Memory {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn pages(&self) -> impl ExactSizeIterator<Item = usize> {
        self.pages.iter().map(|lease| lease.page)
    }

    /// A token's page, and its slot there.
    pub fn place(&self, position: usize) -> (usize, usize) {
        (self.pages[position / PAGE_TOKENS].page, position % PAGE_TOKENS)
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.pages.truncate(self.len.div_ceil(PAGE_TOKENS));
    }

    pub fn prefix(&self, len: usize) -> Self {
        let mut prefix = self.clone();
        prefix.truncate(len);
        prefix
    }

    pub fn pages_to_grow(&self, tokens: usize) -> usize {
        (self.len + tokens).div_ceil(PAGE_TOKENS) - self.pages.len() + usize::from(self.ends_in_shared_page())
    }

    /// Makes room. If the last page was shared, it gives that page and the one to copy it to, at once.
    pub fn grow(&mut self, tokens: usize, pool: &mut Pool) -> Option<(usize, usize)> {
        let copy = self.ends_in_shared_page().then(|| {
            let (own, last) = (pool.lease(), self.pages.len() - 1);
            (std::mem::replace(&mut self.pages[last], own).page, self.pages[last].page)
        });
        self.len += tokens;
        self.pages.resize_with(self.len.div_ceil(PAGE_TOKENS), || pool.lease());
        copy
    }

    fn ends_in_shared_page(&self) -> bool {
        !self.len.is_multiple_of(PAGE_TOKENS)
            && self.pages.last().is_some_and(|last| Arc::strong_count(last) > 1)
    }
}
