"""Answers nnU-Net's search for a trainer."""

import sys

from _alkunet_hook import answer_for_plugin

answer_for_plugin(sys.modules[__name__], "nnUNetTrainerALKUNet")
