# Five plants run JD Edwards. The same 30 tables of each go to a schema of its own in one reporting database.
settings: { defaultDestination: reports, timezone: America/Chicago }

connections:
  reports:
    url: postgresql://tablesync:${file:secrets/reports}@reports.example.com/reports
  jde_${plant}:
    forEach: { plant: &plants [north, south, east, west, central] }
    url: oracle://tablesync:${file:secrets/jde_${plant}}@jde-${plant}.example.com/?service_name=JDEPROD
    maxConcurrency: 4

# A plant is one run, so its tables agree with each other, and its outage is one alert.
groups:
  ${plant}:
    forEach: { plant: *plants }
    pipelines: ["${plant}_*"]
    tags: ["${plant}"]
    schedule: { hourly: { every: 01:00:00 } }

alerts:
  routes:
    - { tags: [north], webhook: "${file:secrets/hook_north}" }
    - { tags: [south], webhook: "${file:secrets/hook_south}" }
    - { tags: [east], webhook: "${file:secrets/hook_east}" }
    - { tags: [west], webhook: "${file:secrets/hook_west}" }
    - { tags: [central], webhook: "${file:secrets/hook_central}" }

pipelines:
  ${plant}_${table.name}:
    source:
      connection: jde_${plant}
      table: PRODDTA.${table.from}
      changes: { type: checksum } # JD Edwards does not always update its stamps.
    transformers:
      - { type: trim }
      - { type: jdeDate, columns: "${table.dates}" }
    destination:
      table: ${plant}.${table.name}
      matchColumns: ${table.key}
    forEach:
      plant: *plants
      table:
        - { name: codes,          from: F0005,  dates: [DRUPMJ],         key: [DRSY, DRRT, DRKY] }
        - { name: business_units, from: F0006,  dates: [MCUPMJ],         key: [MCMCU] }
        - { name: companies,      from: F0010,  dates: [CCDFYJ, CCUPMJ], key: [CCCO] }
        - { name: payment_terms,  from: F0014,  dates: [PNUPMJ],         key: [PNPTC] }
        - { name: address_book,   from: F0101,  dates: [ABUPMJ],         key: [ABAN8] }
        - { name: contacts,       from: F0111,  dates: [WWUPMJ],         key: [WWAN8, WWIDLN] }
        - { name: addresses,      from: F0116,  dates: [ALEFTB, ALUPMJ], key: [ALAN8, ALEFTB] }
        - { name: customers,      from: F03012, dates: [AIDAOJ, AIUPMJ], key: [AIAN8, AICO] }
        - { name: invoices,       from: F03B11, dates: [RPDGJ, RPDDJ],   key: [RPKCO, RPDCT, RPDOC, RPSFX] }
        - { name: suppliers,      from: F0401,  dates: [A6UPMJ],         key: [A6AN8] }
        - { name: vouchers,       from: F0411,  dates: [RPDGJ, RPDDJ],   key: [RPKCO, RPDCT, RPDOC, RPSFX, RPSFXE] }
        - { name: payments,       from: F0413,  dates: [RMDMTJ],         key: [RMPYID] }
        - { name: accounts,       from: F0901,  dates: [GMUPMJ],         key: [GMAID] }
        - { name: assets,         from: F1201,  dates: [FADAJ, FAUPMJ],  key: [FANUMB] }
        - { name: work_centers,   from: F30006, dates: [IWUPMJ],         key: [IWMMCU, IWMCU] }
        - { name: parts_lists,    from: F3111,  dates: [WMDRQJ],         key: [WMUKID] }
        - { name: locations,      from: F4100,  dates: [LMUPMJ],         key: [LMMCU, LMLOCN] }
        - { name: items,          from: F4101,  dates: [IMUPMJ],         key: [IMITM] }
        - { name: item_branches,  from: F4102,  dates: [IBUPMJ],         key: [IBMCU, IBITM] }
        - { name: stock,          from: F41021, dates: [LILRCJ, LIUPMJ], key: [LIITM, LIMCU, LILOCN, LILOTN] }
        - { name: item_costs,     from: F4105,  dates: [COUPMJ],         key: [COITM, COMCU, COLOCN, COLOTN, COLEDG] }
        - { name: lots,           from: F4108,  dates: [IOMMEJ, IOUPMJ], key: [IOLOTN, IOITM, IOMCU] }
        - { name: item_ledger,    from: F4111,  dates: [ILTRDJ, ILDGL],  key: [ILUKID] }
        - { name: sales_orders,   from: F4201,  dates: [SHTRDJ, SHDRQJ], key: [SHKCOO, SHDCTO, SHDOCO] }
        - { name: sales_lines,    from: F4211,  dates: [SDTRDJ, SDDRQJ], key: [SDKCOO, SDDCTO, SDDOCO, SDLNID] }
        - { name: sales_history,  from: F42119, dates: [SDTRDJ, SDIVD],  key: [SDKCOO, SDDCTO, SDDOCO, SDLNID] }
        - { name: purchases,      from: F4301,  dates: [PHTRDJ, PHDRQJ], key: [PHKCOO, PHDCTO, PHDOCO, PHSFXO] }
        - { name: purchase_lines, from: F4311,  dates: [PDTRDJ, PDDRQJ], key: [PDKCOO, PDDCTO, PDDOCO, PDSFXO, PDLNID] }
        - { name: work_orders,    from: F4801,  dates: [WASTRT, WADRQJ], key: [WADOCO] }
        - { name: time_entries,   from: F31122, dates: [WTDGL],          key: [WTUKID] }
