// Copies `groups` matrices, whose rows have `blocks` blocks, into strips of 16 rows. Each word of a block is followed by
// the same word of the strip's other rows, and so are the `lead` bytes before its first word. Missing rows are zeros.
static void ckg_interleave_rows(unsigned char *to, const unsigned char *from, int64_t groups, int64_t rows,
                                int64_t blocks, int64_t block_bytes, int64_t lead) {
  const int64_t row_bytes = blocks * block_bytes;
  for (int64_t group = 0; group < groups; group++, from += rows * row_bytes)
    for (int64_t first = 0; first < rows; first += 16)
      for (int64_t block = 0; block < blocks; block++)
        for (int64_t start = 0, size; start < block_bytes; start += size) {
          size = start < lead ? lead : 4;
          if (size > block_bytes - start) size = block_bytes - start;
          for (int64_t row = first; row < first + 16; row++, to += size) {
            const unsigned char *word = row < rows ? from + row * row_bytes + block * block_bytes + start : 0;
            if (word && size == 4) __builtin_memcpy(to, word, 4);
            else for (int64_t at = 0; at < size; at++) to[at] = word ? word[at] : 0;
          }
        }
}
