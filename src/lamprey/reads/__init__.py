"""From POD5 and BAM files to chunks."""
