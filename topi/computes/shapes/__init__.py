"""Stages that only move elements: views, gathers, borders and joins."""

from topi.computes.shapes.along import choose, inserted, part, positions, replaced, unbroadcast
from topi.computes.shapes.assembly import concatenate, stack, zeros_like
from topi.computes.shapes.views import expand_dims, flip, moveaxis, reshape, transpose, without
