"""Stages that only move elements: views, gathers, borders and joins."""
