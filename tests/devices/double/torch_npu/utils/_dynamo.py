"""A test double of the switch for torch_npu's own Inductor backend."""

is_disabled = False


def is_inductor_npu_initialized():
    return False


def disable_register_inductor_npu():
    global is_disabled
    is_disabled = True
