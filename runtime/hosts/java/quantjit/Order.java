package quantjit;

/** Where block b of output row o lies. */
public enum Order {
  /** At o * blocksPerRow + b, as in GGUF. */
  ROW_MAJOR,
  /** At b * out + o. */
  INPUT_MAJOR,
  /** Sixteen rows are interleaved, which is the fastest. */
  PANEL;

  int number() {
    return ordinal() + 1;
  }
}
