//! The paged KV cache's bookkeeping. Sequences with a common prefix share pages, with copy on write.

use std::sync::{Arc, Mutex};

use corrobora_runtime::lock;

pub(crate) const PAGE_TOKENS: usize = crate::kernel::SIDE;

/// Allocates page numbers, and takes each back when no block table refers to it.
#[derive(Default)]
pub(crate) struct PageAllocator {
    /// How many pages exist, free or not.
    pub num_pages: usize,
    free: Arc<Mutex<Vec<usize>>>,
}

struct PageHandle {
    page: usize,
    free: Arc<Mutex<Vec<usize>>>,
}

impl Drop for PageHandle {
    fn drop(&mut self) {
        lock(&self.free).push(self.page);
    }
}

impl PageAllocator {
    pub fn in_use(&self) -> usize {
        self.num_pages - lock(&self.free).len()
    }

    fn allocate(&mut self) -> Arc<PageHandle> {
        let page = lock(&self.free).pop().unwrap_or(self.num_pages);
        self.num_pages = self.num_pages.max(page + 1);
        Arc::new(PageHandle { page, free: self.free.clone() })
    }
}

/// The pages that hold one sequence's keys and values, in order. A clone shares every page.
#[derive(Clone, Default)]
pub(crate) struct BlockTable {
    pages: Vec<Arc<PageHandle>>,
    len: usize,
}

impl BlockTable {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn pages(&self) -> impl ExactSizeIterator<Item = usize> {
        self.pages.iter().map(|handle| handle.page)
    }

    /// Returns a token's page and its slot in that page.
    pub fn locate(&self, position: usize) -> (usize, usize) {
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

    /// Makes room for more tokens. If the last page was shared, it is replaced by a new one, and the result
    /// is the `(from, to)` copy that the caller must make at once.
    pub fn grow(&mut self, tokens: usize, allocator: &mut PageAllocator) -> Option<(usize, usize)> {
        let copy = self.ends_in_shared_page().then(|| {
            let last = self.pages.len() - 1;
            (std::mem::replace(&mut self.pages[last], allocator.allocate()).page, self.pages[last].page)
        });
        self.len += tokens;
        self.pages.resize_with(self.len.div_ceil(PAGE_TOKENS), || allocator.allocate());
        copy
    }

    fn ends_in_shared_page(&self) -> bool {
        !self.len.is_multiple_of(PAGE_TOKENS)
            && self.pages.last().is_some_and(|last| Arc::strong_count(last) > 1)
    }
}
