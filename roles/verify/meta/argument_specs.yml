---
argument_specs:
  main:
    short_description: Prove the promises on the live cluster
    options:
      sandgate_report_folder:
        description: Where `junit.xml` and `promises.txt` are written.
        type: path
