---
dependencies:
  - sandgate.sandgate.site
