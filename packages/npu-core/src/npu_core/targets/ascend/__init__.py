"""The target `ascend`: Ascend C over PTO tile instructions, built by CANN and launched through torch_npu."""

TARGET = "ascend"
