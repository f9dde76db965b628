//! Gathers RTF's paragraphs into cells, rows and tables, which the format marks only by their ends.

use crate::documents::office::blocks::{Block, Cell, Row};
use crate::documents::office::line::Line;

const MAX_TABLE_DEPTH: usize = 16;
/// Edges of cells that are closer than this many twentieths of a point are one edge.
const EDGE_TOLERANCE: i32 = 30;

/// The body, a note, a header or a text box.
#[derive(Default)]
pub(super) struct Flow {
    pub line: Line,
    /// The paragraph's number in its list.
    pub label: String,
    /// The notes and text boxes, which are written after the paragraph.
    pub after: Vec<Block>,
    blocks: Vec<Block>,
    /// The open tables, with the innermost last.
    tables: Vec<Table>,
    /// The shape of the row in the outermost table, and in any nested one.
    shapes: [RowShape; 2],
}

#[derive(Default)]
struct Table {
    /// Each cell has its right edge.
    rows: Vec<(Vec<(Cell, i32)>, bool)>,
    cells: Vec<Vec<Block>>,
    open_cell: Vec<Block>,
}

#[derive(Default)]
struct RowShape {
    /// Each cell's right edge, and the cell that it is merged with, if any.
    cells: Vec<(i32, Option<Cell>)>,
    next_merge: Option<Cell>,
    is_header: bool,
}

impl Flow {
    /// `depth` is the number of tables around the paragraph.
    pub fn end_paragraph(&mut self, depth: usize, is_heading: bool) {
        self.set_depth(depth);
        let blocks = self.tables.last_mut().map_or(&mut self.blocks, |table| &mut table.open_cell);
        blocks.extend(Block::paragraph(
            &std::mem::take(&mut self.label),
            &std::mem::take(&mut self.line),
            is_heading,
        ));
        blocks.append(&mut self.after);
    }

    pub fn end_cell(&mut self, depth: usize) {
        self.end_paragraph(depth, false);
        if let Some(table) = self.tables.last_mut() {
            table.cells.push(std::mem::take(&mut table.open_cell));
        }
    }

    pub fn end_row(&mut self, depth: usize) {
        self.set_depth(depth);
        let Some(table) = self.tables.last_mut() else { return };
        let shape = &self.shapes[usize::from(depth > 1)];
        // LibreOffice ends too many cells in a row that has a nested table.
        while table.cells.len() > shape.cells.len() && table.cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let cell = |(at, blocks)| match shape.cells.get(at) {
            Some((edge, merge)) => (Option::clone(merge).unwrap_or(Cell::Own(blocks)), *edge),
            None => (Cell::Own(blocks), i32::MIN),
        };
        let cells = std::mem::take(&mut table.cells).into_iter().enumerate().map(cell).collect();
        table.rows.push((cells, shape.is_header));
    }

    pub fn shape_row(&mut self, word: &str, number: i32, is_nested: bool) {
        let shape = &mut self.shapes[usize::from(is_nested)];
        match word {
            "trowd" => *shape = RowShape::default(),
            "trhdr" => shape.is_header = true,
            "clvmrg" => shape.next_merge = Some(Cell::Above),
            "clmrg" => shape.next_merge = Some(Cell::Left(1)),
            "cellx" => shape.cells.push((number, shape.next_merge.take())),
            _ => {}
        }
    }

    pub fn finish(mut self) -> Vec<Block> {
        self.end_paragraph(0, false);
        self.blocks
    }

    fn set_depth(&mut self, depth: usize) {
        while self.tables.len() > depth
            && let Some(table) = self.tables.pop()
        {
            let blocks = self.tables.last_mut().map_or(&mut self.blocks, |table| &mut table.open_cell);
            blocks.extend(table.into_blocks());
        }
        self.tables.resize_with(depth.min(MAX_TABLE_DEPTH), Table::default);
    }
}

impl Table {
    /// A cell that spans columns is only wider, so the columns are found from the edges of all cells.
    fn into_blocks(mut self) -> Vec<Block> {
        if !self.cells.is_empty() {
            self.rows
                .push((self.cells.into_iter().map(|blocks| (Cell::Own(blocks), i32::MIN)).collect(), false));
        }
        // Rows may differ in their widths without any merging, so the row with the most cells sets the columns.
        let fullest = self.rows.iter().map(|(cells, _)| cells).rev().max_by_key(|cells| cells.len());
        let mut edges = Vec::from_iter(fullest.into_iter().flatten().map(|(_, edge)| *edge));
        edges.sort_unstable();
        let mut rows = Vec::new();
        for (edged_cells, is_header) in self.rows {
            let mut spare_columns = edges.len() - edged_cells.len();
            let mut cells = Vec::new();
            let mut columns = 0;
            for (cell, edge) in edged_cells {
                let reached = edges.partition_point(|it| *it <= edge.saturating_add(EDGE_TOLERANCE));
                let extra = reached.saturating_sub(columns + 1).min(spare_columns);
                spare_columns -= extra;
                columns += 1 + extra;
                cells.extend([cell, Cell::Left(extra)]);
            }
            rows.push(Row { cells, is_header });
        }
        std::iter::once(Block::Table(rows)).chain(self.open_cell).collect()
    }
}
