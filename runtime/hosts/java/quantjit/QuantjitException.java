package quantjit;

/** A failure in the library. Its message names the cause and the fix. */
public final class QuantjitException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final int status;

  QuantjitException(int status, String message) {
    super(message);
    this.status = status;
  }

  /** {@return the C API's qj_status} */
  public int status() {
    return status;
  }
}
