"""Values, pure rules and the protocols that higher layers implement. No I/O."""
