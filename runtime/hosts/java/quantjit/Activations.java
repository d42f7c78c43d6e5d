package quantjit;

/** How a product treats x. */
public enum Activations {
  /** Exact, but for the rounding of floats. */
  F32,
  /** Rounded to 8 bits, group by group, which is the fastest. */
  I8,
  /** Rounded 254 times as finely. */
  I16,
  /** Rounded to bf16 with the weights, where that is faster than {@link #F32}. */
  BF16
}
