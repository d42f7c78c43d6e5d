package quantjit;

/** How a product treats x. */
public enum Activations {
  /** Exact, but for the rounding of floats. */
  F32,
  /** Rounded to 8 bits, group by group. */
  I8,
  /** Rounded 254 times as finely. */
  I16,
  /** Rounded to bf16 with the weights, where that is faster than {@link #F32}. */
  BF16,
  /** Rotated and rounded to 12 bits with the weights, for large batches. */
  W12A12,
  /** The same with 8 bits. */
  W8A8,
  /** The same with 7 bits, which is faster still on Zen. */
  W7A7,
  /** The fastest of these that is about as accurate as ggml. */
  AUTO
}
