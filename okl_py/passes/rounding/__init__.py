"""The passes that decide how a nest rounds. They run before it has variants, and alike in every mode.

No later pass changes a floating-point operation, and the backends' compilers are forbidden to.

The *quick builtins* are the seven approximations, such as the reciprocal, in which `fast_math` writes all the others.
"""
