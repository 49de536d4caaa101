"""Run folders as statistics, tables, figures and one page."""
